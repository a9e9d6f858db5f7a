// SPDX-License-Identifier: MIT
#include "train/data/sampler.h"

#include <math.h>
#include <xxhash.h>

/* Steps of the golden ratio cover an interval more evenly than random ones. */
#define GOLDEN_STEP 0x9e3779b97f4a7c15

int sampler_init(struct sampler *sampler, const struct examples *all, struct memory_pool *memory,
		 struct error *err)
{
	*sampler = (struct sampler){ .all = all, .drawn = *all };
	sampler->before = pool_calloc(memory, all->count + 1, sizeof(double));
	sampler->drawn.items = pool_calloc(memory, all->count, sizeof(struct example));
	sampler->drawn.fold_count = 0;
	if (memory->failed)
		return error_memory(err);
	for (size_t i = 0; i < all->count; i++)
		sampler->before[i + 1] = sampler->before[i] + all->items[i].weight;
	return 0;
}

/* The last example from @first on that has at most @weight before it. */
static size_t find(const struct sampler *sampler, size_t first, double weight)
{
	for (size_t end = sampler->all->count; end - first > 1;) {
		size_t middle = first + (end - first) / 2;

		if (sampler->before[middle] <= weight)
			first = middle;
		else
			end = middle;
	}
	return first;
}

/* The weight is cut into equal strata, and each gives one example. */
static void draw_strata(struct sampler *sampler, size_t first, size_t strata, uint64_t seed)
{
	double start = sampler->before[first], stride = sampler->weight / (double)strata;
	struct examples *drawn = &sampler->drawn;

	for (uint64_t i = 0; i < strata; i++) {
		uint64_t place =
			XXH3_64bits_withSeed(&i, sizeof(i), seed) + sampler->draws * GOLDEN_STEP;
		size_t found = find(sampler, first,
				    start + stride * ((double)i + (double)place * 0x1p-64));

		if (!i || found != first) {
			drawn->items[drawn->count] = sampler->all->items[found];
			drawn->items[drawn->count++].weight = 0;
		}
		drawn->items[drawn->count - 1].weight += (float)stride;
		first = found;
	}
}

void sampler_draw(struct sampler *sampler, size_t first, double rate, uint64_t seed)
{
	const struct examples *all = sampler->all;
	double wanted;

	sampler->weight = sampler->before[all->count] - sampler->before[first];
	sampler->drawn.count = 0;
	sampler->draws++;
	wanted = ceil(rate * sampler->weight);
	if (wanted < (double)(all->count - first))
		draw_strata(sampler, first, (size_t)wanted, seed);
	else
		for (size_t i = first; i < all->count; i++)
			sampler->drawn.items[sampler->drawn.count++] = all->items[i];
}
