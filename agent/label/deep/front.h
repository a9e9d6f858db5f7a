/* SPDX-License-Identifier: MIT */
/* The frozen blocks before a split, run on photos' files: on the labeller's GPU, if it has one. */
#pragma once

#include "base/crew.h"
#include "label/site.h"

struct front_photo {
	char *path;
	struct digest digest; /* that its bytes must have */
	half *activations; /* room for them */

	bool done;
	size_t bytes_read;
	struct error problem; /* why it is not done */
};

struct front;

/* @site and @crew must outlive it. For one thread. */
int front_open(struct front **front, const struct site *site, int block, const struct crew *crew,
	       struct error *err);
/* Takes NULL. */
void front_close(struct front *front);

/* A photo that cannot be read or decoded is no error. */
int front_run(struct front *front, struct front_photo *const *photos, size_t count,
	      struct error *err);
