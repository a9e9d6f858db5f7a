/* SPDX-License-Identifier: MIT */
/* From examples to calibrated weights, with penalties tuned on those that are held out. */
#pragma once

#include "base/crew.h"
#include "head/head.h"
#include "train/examples.h"

struct fitted {
	float *weights; /* from all examples: [class][width] */
	float *trial; /* likewise, from all but the first fold */
	float *logits; /* of each held-out example, from weights that did not learn from it */
};

/* Without @refine it stops at ridge regression. On failure too, release. */
int fit_examples(struct fitted *fit, const struct examples *examples, bool refine,
		 const struct crew *crew, struct error *err);
void fitted_release(struct fitted *fit);

/* Set @head's prototypes, with room for one more number after them, and its floor. */
int fit_prototypes(struct head *head, const struct fitted *fit, const struct examples *examples,
		   struct error *err);
