/* SPDX-License-Identifier: MIT */
/*
 * Which examples each step takes. In every epoch they go in order of a seeded mix of their hashes,
 * so the batches depend neither on the placement nor on which store has which. For one thread.
 */
#pragma once

#include "train/finetune/stage.h"

struct batches {
	const struct examples *examples; /* of which the first fold is left out */
	size_t count, size;
	uint64_t seed, epoch;
	size_t *order;
	struct minibatch_item *items; /* for batches_describe() */
};

int batches_init(struct batches *batches, const struct examples *examples,
		 const struct hyperparameters *hyperparameters, struct memory_pool *memory,
		 struct error *err);

static inline size_t batches_per_epoch(const struct batches *batches)
{
	return DIV_ROUND_UP(batches->count, batches->size);
}

/* Returns how many examples the step has. *@indices lasts until the next call. */
size_t batches_get(struct batches *batches, uint64_t step, const size_t **indices);

/*
 * The examples at @indices as stages see them, each weighted as one of @batch. There may be at most
 * BATCH_LIMIT. The result lasts until the next call.
 */
struct minibatch batches_describe(struct batches *batches, const size_t *indices, size_t count,
				  size_t batch);
