/* SPDX-License-Identifier: MIT */
/* Minibatches. Examples are drawn in proportion to their weights, so rare classes are in most. */
#pragma once

#include "base/memory_pool.h"
#include "train/data/examples.h"

struct sampler {
	const struct examples *all;
	double *before; /* for each example and the end, the weight of those before it */
	uint64_t draws;

	/* The latest draw, which borrows from @all. It weighs what it stands for: @weight. */
	struct examples drawn;
	double weight;
};

int sampler_init(struct sampler *sampler, const struct examples *all, struct memory_pool *memory,
		 struct error *err);

/* Of the examples from @first on, draw about @rate for each unit of weight, or else all. */
void sampler_draw(struct sampler *sampler, size_t first, double rate, uint64_t seed);
