/* SPDX-License-Identifier: MIT */
/* The cross-entropy of a linear head on examples, under a softmax or one sigmoid a class. */
#pragma once

#include "base/thread_pool.h"
#include "train/data/examples.h"

/*
 * Returns its weighted loss, and turns its logits into their gradient, unweighted. See
 * loss_held_out().
 */
double loss_of_example(const struct examples *examples, const struct example *example,
		       float *values, float doubt);

/* The logits of some examples, as [example][class]. */
int loss_logits(float *logits, const struct examples *examples, struct span span,
		const float *weights, const struct thread_pool *pool, struct error *err);

/*
 * The weighted mean over all examples but @skipped, and its gradient. Any number of threads give
 * the same.
 */
int loss_gradient(double *loss, float *gradient, const struct examples *examples,
		  struct span skipped, const float *weights, const struct thread_pool *pool,
		  struct error *err);

struct weighted {
	double loss, weight;
};

/* Summed over the held-out examples, for gain * (logit - centre), with @doubt in each target. */
int loss_held_out(struct weighted *sum, const struct examples *examples, const float *logits,
		  float gain, float centre, float doubt, struct error *err);
