// SPDX-License-Identifier: MIT
#include "train/linear/abstention.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"

/* Any lower, and the floor rests on so few examples that it swings with the choice of folds. */
#define FRACTION_BELOW_FLOOR 0.025

/* For when no example can be held out. */
#define DEFAULT_FLOOR 0.5f

int prototypes_add(float *sums, const struct examples *examples, struct span span, float gain,
		   struct error *err)
{
	size_t width = examples->feature_count;
	float *row = calloc(examples_width(examples), sizeof(*row));
	int ret = row ? 0 : error_memory(err);

	for (size_t i = span.first; !ret && i < span.end; i++) {
		const struct target *targets = example_targets(examples, &examples->items[i]);

		ret = examples_read(examples, row, span_of_one(i), err);
		for (uint32_t k = 0; k < examples->items[i].target_count; k++)
			if (!targets[k].negative)
				cpu_add_scaled(sums + targets[k].class * width, row,
					       gain / cpu_length(row, width), width);
	}
	free(row);
	return ret;
}

void prototypes_normalise(struct head *head)
{
	for (float *row = head->prototypes;
	     row < head->prototypes + head->class_count * head->feature_count;
	     row += head->feature_count) {
		float length = cpu_length(row, head->feature_count);

		/* Rounding leaves a little of a class that was all held out. */
		for (size_t i = 0; i < head->feature_count; i++)
			row[i] = length < 1e-3f ? 0 : row[i] / length;
	}
}

static int compare_floats(const void *a, const void *b)
{
	return ORDER(*(const float *)a, *(const float *)b);
}

int prototypes_compare(float *likenesses, size_t *count, const struct head *head,
		       const struct examples *examples, struct span span, const float *logits,
		       struct error *err)
{
	float *row = calloc(examples_width(examples), sizeof(*row));
	int ret = row ? 0 : error_memory(err);

	for (size_t i = span.first; !ret && i < span.end; i++) {
		struct label best;

		head_rank(&best, 1, logits + i * head->class_count, head->class_count);
		ret = examples_read(examples, row, span_of_one(i), err);
		likenesses[*count] = head_likeness(head, row, best.index);
		*count += examples->items[i].positives && likenesses[*count] != 0;
	}
	qsort(likenesses, *count, sizeof(*likenesses), compare_floats);
	free(row);
	return ret;
}

size_t prototypes_floor_rank(size_t total)
{
	return (size_t)((double)total * FRACTION_BELOW_FLOOR);
}

/* The least of a few is far above the true low quantile, so few examples get a lower floor. */
float prototypes_floor(float *lowest, size_t count, size_t total)
{
	double shortfall = 1 - (double)total * FRACTION_BELOW_FLOOR;

	if (!count)
		return DEFAULT_FLOOR;
	qsort(lowest, count, sizeof(*lowest), compare_floats);
	return lowest[MIN(prototypes_floor_rank(total), count - 1)] *
		(float)(1 - 0.15 * fmax(shortfall, 0));
}

int prototypes_fit(float *prototypes, const struct examples *examples, const float *logits,
		   struct error *err)
{
	struct head head = { .feature_count = examples->feature_count,
			     .class_count = examples->head.class_count };
	size_t size = head.class_count * head.feature_count, count = 0;
	float *without = calloc(size + examples_held_out(examples), sizeof(float));
	int ret;

	if (!without)
		return error_memory(err);
	head.prototypes = without;
	ret = prototypes_add(prototypes, examples, (struct span){ .end = examples->count }, 1, err);
	for (int i = 0; !ret && i < examples->fold_count; i++) {
		memcpy(without, prototypes, size * sizeof(float));
		ret = prototypes_add(without, examples, examples->folds[i], -1, err);
		prototypes_normalise(&head);
		if (!ret)
			ret = prototypes_compare(without + size, &count, &head, examples,
						 examples->folds[i], logits, err);
	}
	head.prototypes = prototypes;
	prototypes_normalise(&head);
	prototypes[size] = prototypes_floor(without + size, count, count);
	free(without);
	return ret;
}
