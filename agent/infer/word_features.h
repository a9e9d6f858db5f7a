/* SPDX-License-Identifier: MIT */
/* What an image-text model makes of a vocabulary. Each value is computed once on a machine. */
#pragma once

#include "base/thread_pool.h"
#include "head/words.h"
#include "infer/encoder.h"

/* One thread calls it now and then, and once with @done equal to @total at the end. */
typedef void word_progress(uint64_t done, uint64_t total);

struct word_request {
	const struct class_name *classes;
	size_t count;
	bool skips_unreadable; /* such a name is no error, and its features are left as they are */
	const struct thread_pool *pool;
	word_progress *progress; /* or NULL */
};

/*
 * Put the features of each class's name in @features, one after another. Any text tower that this
 * needs is unloaded afterwards.
 */
int word_features_get(float *features, const struct model *model,
		      const struct word_request *request, struct error *err);

/* Fill @scale, which has word_scale_size() bytes. */
int word_scale_get(struct word_scale *scale, const struct model *model, struct error *err);
