// SPDX-License-Identifier: MIT
#include "train/sample.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

/* Steps of the golden ratio cover an interval more evenly than random ones. */
#define GOLDEN_STEP 0x9e3779b97f4a7c15

int sample_init(struct sample *sample, const struct examples *all, struct error *err)
{
	*sample = (struct sample){ all, calloc(all->count + 1, sizeof(double)), .drawn = *all };
	sample->drawn.items = calloc(all->count + 1, sizeof(struct example));
	sample->drawn.fold_count = 0;
	if (!sample->before || !sample->drawn.items)
		return error_memory(err);
	for (size_t i = 0; i < all->count; i++)
		sample->before[i + 1] = sample->before[i] + all->items[i].weight;
	return 0;
}

void sample_release(struct sample *sample)
{
	free(sample->before);
	free(sample->drawn.items);
}

/* The last example from @first on that has at most @weight before it. */
static size_t find(const struct sample *sample, size_t first, double weight)
{
	for (size_t end = sample->all->count; end - first > 1;) {
		size_t middle = first + (end - first) / 2;

		if (sample->before[middle] <= weight)
			first = middle;
		else
			end = middle;
	}
	return first;
}

/* The weight is cut into equal strata, and each gives one example. */
static void draw_strata(struct sample *sample, size_t first, size_t strata, uint64_t seed)
{
	double start = sample->before[first], stride = sample->weight / (double)strata;
	struct examples *drawn = &sample->drawn;

	for (uint64_t i = 0; i < strata; i++) {
		uint64_t place =
			XXH3_64bits_withSeed(&i, sizeof(i), seed) + sample->draws * GOLDEN_STEP;
		size_t found =
			find(sample, first, start + stride * ((double)i + (double)place * 0x1p-64));

		if (!i || found != first) {
			drawn->items[drawn->count] = sample->all->items[found];
			drawn->items[drawn->count++].weight = 0;
		}
		drawn->items[drawn->count - 1].weight += (float)stride;
		first = found;
	}
}

void sample_draw(struct sample *sample, size_t first, double share, uint64_t seed)
{
	const struct examples *all = sample->all;
	double wanted;

	sample->weight = sample->before[all->count] - sample->before[first];
	sample->drawn.count = 0;
	sample->draws++;
	wanted = ceil(share * sample->weight);
	if (wanted < (double)(all->count - first))
		draw_strata(sample, first, (size_t)wanted, seed);
	else
		for (size_t i = first; i < all->count; i++)
			sample->drawn.items[sample->drawn.count++] = all->items[i];
}
