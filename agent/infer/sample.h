/* SPDX-License-Identifier: MIT */
/* Some of a user's photos as a model's inputs, spread over the library and the same each time. */
#pragma once

#include "base/bytes.h"
#include "base/thread_pool.h"
#include "base/word_list.h"
#include "image/picture.h"

#define ERROR_FEW_SAMPLES (-ENODATA)

struct sample_draw;

/* Where a sample comes from. */
struct sampler {
	/* Call sample_offer() for each photo that may be drawn. */
	int (*list)(const struct sampler *sampler, struct sample_draw *draw, struct error *err);

	/* Any of the pool's threads call this. */
	int (*read)(const struct sampler *sampler, const char *path, struct bytes *bytes,
		    struct error *err);

	struct decode_settings limits;
	struct thread_pool pool;
};

int sample_offer(struct sample_draw *draw, const char *path, int64_t size);

/*
 * Up to @wanted different photos; those that do not decode are passed over. The caller frees
 * *@inputs, and releases their @paths unless that is NULL.
 */
int samples_load(float **inputs, struct word_list *paths, size_t *count, size_t wanted,
		 const struct sampler *sampler, const struct preprocess *preprocess,
		 struct error *err);
