/* SPDX-License-Identifier: MIT */
/*
 * "features": those of a photo that the caller has read. Nothing is stored, and no file is opened.
 */
#pragma once

#include "ops/operation.h"

struct features_request {
	struct digest key; /* of the backbone that they must come from */
	const char *name; /* of the photo, for messages */
	struct slice photo;
	struct decode_settings limits; /* but for the preprocessing, which is the model's */
};

struct features_result {
	const half *features;
	size_t feature_count;
};

/* A command asks the running agent for this, which has the model loaded. */
extern const struct operation features_operation;

/* The same with a labeller of the caller's. It fails with -ESTALE if that has another key. */
int features_compute(struct features_result *result, struct labeller *labeller,
		     const struct features_request *request, struct memory_pool *pool,
		     struct error *err);
