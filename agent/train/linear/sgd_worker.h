/* SPDX-License-Identifier: MIT */
/*
 * A shard's side of the "gradients" method for a head: its operations, in the order in which the
 * coordinator calls them. Each result is that shard's part of a mean over all shards, so the
 * results need only be added up.
 */
#pragma once

#include "train/compression/compress.h"
#include "train/data/shard.h"
#include "train/linear/whitening.h"

struct sgd_settings {
	size_t class_count, feature_count;
	bool independent;
	enum compression compression;
	uint64_t seed;

	/* These are not sent. */
	uint64_t examples; /* in all shards; their weights should add up to about as much */
	uint64_t held_out; /* of those, the ones in first folds */
};

/* Of gradients and of steps. */
static inline struct compress_format sgd_format(const struct sgd_settings *settings)
{
	return (struct compress_format){ .compression = settings->compression,
					 .rows = settings->class_count,
					 .columns = settings->feature_count + 1 };
}

/* Once, with the settings. It gives the moments of the shard's features. */
extern const struct shard_op sgd_open_op;
struct sgd_moments {
	double weight; /* of its examples */
	const double *values; /* each feature's mean, and then each one's variance */
	size_t count;
};

/* At least once. It gives the whitening's axes times the covariance of the scaled features. */
extern const struct shard_op sgd_sketch_op;
struct sgd_set_up {
	uint32_t batch; /* about how many examples all shards together are to visit; 0 for all */
	double weight; /* of all shards' examples */
	struct packed_whitening whitening;
};
struct sgd_sketch {
	double trace; /* of that covariance */
	struct slice packed; /* the product, divided by the trace */
};

/*
 * Once, with the final struct sgd_set_up. It gives a struct packed: the compressed gradient at
 * zero, without the held-out examples.
 */
extern const struct shard_op sgd_begin_op;

/* Move the weights, and give the gradient there in the same way. */
extern const struct shard_op sgd_step_op;
struct sgd_step {
	uint32_t batch;
	bool is_final; /* the held-out examples count too, from now on */
	struct slice move; /* compressed */
};
