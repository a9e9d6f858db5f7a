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

/* The weighted mean over all but @skipped, and its gradient. Threads do not change them. */
int loss_gradient(double *loss, float *gradient, const struct examples *examples,
		  struct span skipped, const float *weights, const struct thread_pool *pool,
		  struct error *err);
