/* SPDX-License-Identifier: MIT */
/*
 * Exact ridge regression onto one-hot targets, from sums whose size does not depend on the number
 * of examples. Weights are [class][width], as examples_read() gives rows.
 */
#pragma once

#include "base/thread_pool.h"
#include "base/struct_type.h"
#include "train/data/examples.h"

/* Where searches start, in units of the features' variance over the number of examples. */
#define RIDGE_PENALTY 2.0
#define SEARCH_FACTOR 4.0
#define SEARCH_STEPS 4

struct sums {
	size_t width, class_count;
	double *values; /* the lower triangle of X'X in [width][width], and then Y'X */
};

/* Zeros, in the shape that @examples call for. */
int sums_init(struct sums *sums, const struct examples *examples, struct error *err);
void sums_release(struct sums *sums);

int sums_add_examples(struct sums *sums, const struct examples *examples, struct span span,
		      const struct thread_pool *pool, struct error *err);
void sums_add(struct sums *sums, const struct sums *more);

/* As they travel: in single precision, and in a size that never varies. */
size_t sums_packed_count(const struct sums *sums);
void sums_pack(float *packed, const struct sums *sums);
int sums_add_packed(struct sums *sums, const float *packed, size_t count, struct error *err);

/* The squared error of @weights on the examples that were summed, less a constant. */
double sums_error(const struct sums *sums, const float *weights);

/* The features' total variance, by which penalties are scaled. */
double sums_variance(const struct sums *sums);

/*
 * Solve for @all, less @without unless that is NULL. @penalty is on the squared weights, bias
 * aside, beside the mean squared error. @scratch, like the sums, is left with the matrix's factor.
 */
int ridge_solve(float *weights, struct sums *scratch, const struct sums *all,
		const struct sums *without, double penalty, const struct thread_pool *pool,
		struct error *err);

/* Multiply @vectors, shaped like weights, by the inverse of the matrix factored in @scratch. */
int ridge_divide(float *vectors, struct sums *scratch, const struct thread_pool *pool,
		 struct error *err);
