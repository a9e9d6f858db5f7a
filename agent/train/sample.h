/* SPDX-License-Identifier: MIT */
/* Minibatches. Examples are drawn in proportion to their weights, so rare classes are in most. */
#pragma once

#include "train/examples.h"

struct sample {
	const struct examples *all;
	double *before; /* for each example and the end, the weight of those before it */
	uint64_t draws;

	/* The latest draw, which borrows from @all. It weighs what it stands for: @weight. */
	struct examples drawn;
	double weight;
};

/* On failure too, release. */
int sample_init(struct sample *sample, const struct examples *all, struct error *err);
void sample_release(struct sample *sample);

/* Of the examples from @first on, draw about @share for each unit of weight, or else all. */
void sample_draw(struct sample *sample, size_t first, double share, uint64_t seed);
