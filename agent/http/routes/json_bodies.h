/* SPDX-License-Identifier: MIT */
/*
 * What the JSON bodies of requests say. These fail with -EINVAL, and their strings lie in the
 * object.
 */
#pragma once

#include "base/json_fields.h"
#include "cluster/teaching/edits.h"
#include "ops/teach/review.h"
#include "train/train.h"

#define REVIEW_LIMIT 1000
#define VISION_IMAGE_LIMIT 16

/* One label for some photos, or else only a kind for their head. */
struct review {
	struct teach_options options;
	char label[LABEL_LENGTH_LIMIT + 1];
	size_t count;
	struct reviewed {
		struct photo_id named;
		const char *host; /* or NULL */
	} photos[REVIEW_LIMIT];
};

int bodies_read_review(struct review *review, json_t *object, struct error *err);

/* For the action that @edit has already. Its labels go in @pool. */
int bodies_read_edit(struct edit *edit, json_t *object, struct memory_pool *pool,
		     struct error *err);

/* @object may be NULL for no fields. Returns whether the method is left to the planner. */
int bodies_read_training(struct train_options *options, json_t *object, struct error *err);

/* PhotoPrism's request. */
struct vision {
	const char *id; /* set even on failure; or NULL */
	size_t count;
	const char *images[VISION_IMAGE_LIMIT]; /* in base64 */
};

int bodies_read_vision(struct vision *vision, json_t *object, struct error *err);
