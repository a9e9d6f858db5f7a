/* SPDX-License-Identifier: MIT */
/*
 * The coordinates in which hosts take gradient steps. Features are centred, scaled, and shrunk
 * along the few axes where they vary most, until their total variance is 1. One step size then
 * suits any backbone, and compression does not spend its bits on those few axes.
 */
#pragma once

#include "base/struct_type.h"
#include "train/algebra/axes.h"

/* No feature in fp16 is larger. */
#define FEATURE_MOST 65504.0f

struct whitening {
	size_t class_count, feature_count, rank;
	float offset; /* every bias starts here */
	float *mean, *scale; /* [feature] */
	float *shrink; /* [rank]: the fraction that is taken off along each axis */
	float *axes; /* [rank][feature], of the scaled features */
	float *scratch;
	/* Only the tuner has these rough variances of the raw features. */
	double bulk; /* in all, less the part that is shrunk away */
	double faint; /* along the least axis, or on average beyond the axes */
};

/* How many axes such a head is worth. */
size_t whitening_rank(size_t class_count, size_t feature_count);

int whitening_init(struct whitening *whitening, size_t class_count, size_t feature_count,
		   bool independent, struct memory_pool *memory, struct error *err);

/* First the features' moments, which also leave random axes. */
int whitening_standardise(struct whitening *whitening, const double *mean, const double *variance,
			  uint64_t seed, struct error *err);

/*
 * Then, a few times, @sketch: the axes times the covariance of the scaled features, whose trace is
 * @total. The @last time settles the rest, for so many examples.
 */
int whitening_iterate(struct whitening *whitening, const float *sketch, double total, bool last,
		      uint64_t examples, struct error *err);

struct packed_whitening {
	const float *values; /* the means, the scales and the shrinkages */
	size_t count;
	struct slice axes; /* from sketch_pack() */
};

/* Packing rounds the axes, so that both ends have the same. @packed points into the empty @room. */
int whitening_pack(struct whitening *whitening, struct packed_whitening *packed, struct bytes *room,
		   struct error *err);
int whitening_unpack(struct whitening *whitening, const struct packed_whitening *packed,
		     struct error *err);

/* Axes or a sketch, none larger than 1, in fp16. They take all of @in. */
int sketch_pack(struct bytes *out, float *values, size_t count, struct error *err);
int sketch_unpack(struct slice in, float *values, size_t count, struct error *err);

/* Weights for whitened features become those for raw ones. Both are [class][feature_count + 1]. */
int whitening_weights(struct whitening *whitening, float *raw, const float *weights,
		      struct error *err);
/* And a gradient goes the other way, in place. */
int whitening_gradient(struct whitening *whitening, float *gradient, struct error *err);
