/* SPDX-License-Identifier: MIT */
/* The cross-entropy of a linear head on examples, under a softmax or one sigmoid a class. */
#pragma once

#include "base/thread_pool.h"
#include "train/data/examples.h"

/*
 * Returns the weighted loss, and turns the logits in @values into their unweighted gradient. A
 * fraction @smoothing of each target is spread over the other outcomes.
 */
double loss_of_example(const struct examples *examples, const struct example *example,
		       float *values, float smoothing);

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

/* Summed over the held-out examples, for gain * (logit - centre), with label smoothing. */
int loss_held_out(struct weighted *sum, const struct examples *examples, const float *logits,
		  float gain, float centre, float smoothing, struct error *err);
