// SPDX-License-Identifier: MIT
#include "train/finetune/batches.h"

#include <stdlib.h>

/* The finaliser of SplitMix64. */
static uint64_t scramble(uint64_t value)
{
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static int compare_places(const void *a, const void *b, void *context)
{
	const struct batches *batches = context;
	const struct example *items = batches->examples->items;
	uint64_t salt = scramble(scramble(batches->seed) + batches->epoch);

	return ORDER(scramble(items[*(const size_t *)a].hash ^ salt),
		     scramble(items[*(const size_t *)b].hash ^ salt));
}

int batches_init(struct batches *batches, const struct examples *examples,
		 const struct hyperparameters *hyperparameters, struct memory_pool *memory,
		 struct error *err)
{
	size_t first = examples->folds[0].end;

	*batches = (struct batches){
		.examples = examples,
		.count = examples->count - first,
		.size = hyperparameters->batch,
		.seed = hyperparameters->seed,
		.epoch = UINT64_MAX,
		.order = pool_calloc(memory, examples->count, sizeof(*batches->order)),
		.items = pool_calloc(memory, BATCH_LIMIT, sizeof(*batches->items)),
	};
	if (!batches->order || !batches->items)
		return error_memory(err);
	for (size_t i = 0; i < batches->count; i++)
		batches->order[i] = first + i;
	return 0;
}

size_t batches_get(struct batches *batches, uint64_t step, const size_t **indices)
{
	size_t first = step % batches_per_epoch(batches) * batches->size;

	if (batches->epoch != step / batches_per_epoch(batches)) {
		batches->epoch = step / batches_per_epoch(batches);
		qsort_r(batches->order, batches->count, sizeof(*batches->order), compare_places,
			batches);
	}
	*indices = batches->order + first;
	return MIN(batches->size, batches->count - first);
}

struct minibatch batches_describe(struct batches *batches, const size_t *indices, size_t count,
				  size_t batch)
{
	for (size_t i = 0; i < count; i++) {
		const struct example *example = &batches->examples->items[indices[i]];

		batches->items[i] = (struct minibatch_item){
			.hash = example->hash,
			.weight = example->weight / (float)batch,
			.targets = example_targets(batches->examples, example),
			.target_count = example->target_count,
		};
	}
	return (struct minibatch){ .items = batches->items, .count = count };
}
