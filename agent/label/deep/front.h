/* SPDX-License-Identifier: MIT */
/* The frozen blocks before a split, run on photos' files or copies: on the labeller's GPU, if it has one. */
#pragma once

#include "base/crew.h"
#include "label/deep/split.h"
#include "label/original.h"

struct front_photo {
	struct original original;
	half *activations; /* room for them */

	bool done;
	struct error problem; /* why it is not done */
};

struct front;

/* @site, @split and @crew must outlive it. For one thread. On failure too, close it. */
int front_open(struct front **front, const struct site *site, const struct split *split,
	       const struct crew *crew, struct error *err);

/* These take NULL. The labeller keeps the last front that was closed, until it destroys it. */
void front_close(struct front *front);
void front_destroy(struct front *front);

/* A photo that cannot be read or decoded is no error. */
int front_run(struct front *front, struct front_photo *const *photos, size_t count,
	      struct error *err);
