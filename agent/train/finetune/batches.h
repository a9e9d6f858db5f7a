/* SPDX-License-Identifier: MIT */
/*
 * Which examples each step takes. In every epoch they go in order of a seeded hash of their marks, so the
 * batches depend neither on the placement nor on which store has which photo. For one thread.
 */
#pragma once

#include "train/finetune/recipe.h"
#include "train/data/examples.h"

struct batches {
	const struct examples *examples; /* all but the first fold */
	size_t count, size;
	uint64_t seed, epoch;
	size_t *order;
};

/* On failure too, free its order. */
int batches_init(struct batches *batches, const struct examples *examples,
		 const struct hyperparameters *hyperparameters, struct error *err);

static inline size_t batches_per_epoch(const struct batches *batches)
{
	return DIV_ROUND_UP(batches->count, batches->size);
}

/* Returns how many there are. *@indices lasts until the next call. */
size_t batches_get(struct batches *batches, uint64_t step, const size_t **indices);
