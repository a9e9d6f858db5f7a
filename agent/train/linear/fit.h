/* SPDX-License-Identifier: MIT */
/* From examples to calibrated weights, with penalties tuned on those that are held out. */
#pragma once

#include "train/linear/ridge.h"

struct fitted {
	float *weights; /* from all examples: [class][width] */
	float *validation; /* likewise, from all but the first fold */
	float *logits; /* of each held-out example, from weights that did not learn from it */
};

/* Make room for the weights. On failure too, release. */
int fitted_init(struct fitted *fit, const struct examples *examples, struct error *err);
void fitted_release(struct fitted *fit);

/* Fill it, logits too. This takes over @all, the sums of every example, if it has values. */
int fit_examples(struct fitted *fit, const struct examples *examples, struct sums *all,
		 const struct thread_pool *pool, struct error *err);
