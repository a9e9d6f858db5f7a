/* SPDX-License-Identifier: MIT */
/*
 * Lowering the penalised cross-entropy by L-BFGS. Ridge regression's matrix stands in for the
 * curvature, which takes away the correlations between features that make descent slow.
 */
#pragma once

#include "train/linear/ridge.h"

#define DESCENT_MEMORY 8

struct descent {
	const struct examples *examples;
	struct span skipped;
	struct sums *curvature; /* as ridge_solve() left it */
	const struct thread_pool *pool;
	double penalty; /* on half the squared weights, bias aside */

	float *weights; /* the caller's, improved in place */
	double loss;
	float *vectors; /* the rest of the state */
	size_t size; /* of the weights, and of each vector */
	int steps;
};

/* Set the fields down to @weights, and zero the rest. On failure too, free its vectors. */
int descent_start(struct descent *descent, struct error *err);

/* *@gain gets the fraction by which the loss fell, which is 0 once it can fall no further. */
int descent_step(struct descent *descent, double *gain, struct error *err);
