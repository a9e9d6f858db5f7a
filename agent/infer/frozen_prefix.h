/* SPDX-License-Identifier: MIT */
/*
 * The frozen blocks before a split, run on photos' files or copies: on the labeller's GPU, if it
 * has one.
 */
#pragma once

#include "base/thread_pool.h"
#include "infer/split.h"
#include "ingest/photo_bytes.h"

struct frozen_prefix_photo {
	struct original original;
	half *activations; /* room for them */

	bool done;
	struct error problem; /* why it is not done */
};

struct frozen_prefix;

/* @ctx, @split and @pool must outlive it. For one thread. On failure too, close it. */
int frozen_prefix_open(struct frozen_prefix **prefix, const struct catalog_context *ctx,
		       const struct split *split, const struct thread_pool *pool,
		       struct error *err);

/* These take NULL. The labeller keeps the last front that was closed, until it destroys it. */
void frozen_prefix_close(struct frozen_prefix *prefix);
void frozen_prefix_destroy(struct frozen_prefix *prefix);

/* A photo that cannot be read or decoded is no error. */
int frozen_prefix_run(struct frozen_prefix *prefix, struct frozen_prefix_photo *const *photos,
		      size_t count, struct error *err);
