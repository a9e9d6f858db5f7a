/* SPDX-License-Identifier: MIT */
/* The frozen blocks before a split, run on photos: on the model's GPU, if it has one. */
#pragma once

#include "base/thread_pool.h"
#include "infer/loaded_model.h"

struct prefix_photo {
	/* As decoder_make_picture(), from wherever the photo's bytes are. Any thread calls it. */
	int (*decode)(struct prefix_photo *photo, struct picture *picture, struct decoder *decoder,
		      struct error *err);
	half *activations; /* room for them */

	bool done;
	struct error problem; /* why it is not done */
};

/* For the blocks before @block. @loaded and @pool must outlive it. For one thread. */
int frozen_prefix_open(struct frozen_prefix **prefix, struct loaded_model *loaded, int block,
		       const struct decode_settings *limits, const struct thread_pool *pool,
		       struct error *err);

/* These take NULL. The model keeps the last that was closed, since a GPU takes long to load one. */
void frozen_prefix_close(struct frozen_prefix *prefix);
void frozen_prefix_destroy(struct frozen_prefix *prefix);

/* A photo that cannot be read or decoded is no error. */
int frozen_prefix_run(struct frozen_prefix *prefix, struct prefix_photo *const *photos,
		      size_t count, struct error *err);
