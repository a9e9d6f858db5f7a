/* SPDX-License-Identifier: MIT */
/*
 * What an SGD coordinator and its SGD workers say. Each of the SGD coordinator's messages starts
 * with a struct order:
 *
 *   Order    Then                  The answer
 *   OPEN     struct opening        doubles: the total weight, each feature's mean, each variance
 *   SKETCH   a whitening           a double, the covariance's trace; and the sketch divided by that
 *   BEGIN    the final whitening   the compressed gradient at zero, without held-out examples
 *   TRIAL    a compressed step     the compressed gradient after it, likewise
 *   FINAL    a compressed step     the same, with all examples
 *
 * A whitening follows a double, the weight of all stores' examples.
 * Answers are each store's part of a mean over all stores, so they need only be added up.
 */
#pragma once

#include "base/macros.h"

enum order_kind {
	SGD_OPEN,
	SGD_SKETCH,
	SGD_BEGIN,
	SGD_TRIAL,
	SGD_FINAL
};

struct sgd_command {
	uint32_t kind;
	uint32_t
		batch; /* about how many examples all the stores together are to visit; 0 for all */
};

struct opening {
	uint32_t class_count, feature_count, independent, compression;
	uint64_t seed;
};

/* The scaled features' variance is 1 in all, which a store's sample cannot exceed by so much. */
#define MOST_TRACE 1e6
