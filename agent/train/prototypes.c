// SPDX-License-Identifier: MIT
/*
 * When a head abstains. A class's prototype is the mean direction of its examples, and the floor is
 * a likeness that nearly all held-out examples reach, to prototypes made without them.
 */
#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/vector.h"
#include "train/fit.h"

#define SHARE_BELOW_FLOOR 0.015
/* For when no example can be held out. */
#define BLIND_FLOOR 0.5f

static int add_directions(float *sums, const struct examples *examples, struct span span,
			  float gain, float *row, struct error *err)
{
	size_t width = examples->feature_count;
	int ret = 0;

	for (size_t i = span.first; !ret && i < span.end; i++) {
		const struct target *targets = example_targets(examples, &examples->items[i]);

		ret = examples_read(examples, row, (struct span){ i, i + 1 }, err);
		for (uint32_t k = 0; k < examples->items[i].target_count; k++)
			if (!targets[k].negative)
				cpu_add_scaled(sums + targets[k].class * width, row,
					       gain / cpu_length(row, width), width);
	}
	return ret;
}

static void normalise(struct head *head)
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

/* The least of a few is far above the true low quantile, so a wider margin stands in for more. */
static float choose_floor(float *likenesses, size_t count)
{
	double wanting = 1 - (double)count * SHARE_BELOW_FLOOR;

	if (!count)
		return BLIND_FLOOR;
	qsort(likenesses, count, sizeof(*likenesses), compare_floats);
	return likenesses[(size_t)((double)count * SHARE_BELOW_FLOOR)] *
		(float)(1 - 0.15 * fmax(wanting, 0));
}

int fit_prototypes(struct head *head, const struct fitted *fit, const struct examples *examples,
		   struct error *err)
{
	size_t size = head->class_count * head->feature_count, count = 0;
	float *row = calloc(examples_width(examples) + size + examples_held_out(examples),
			    sizeof(float));
	struct head without = *head;
	float *likenesses;
	int ret;

	head->prototypes = calloc(size + 1, sizeof(float));
	if (!row || !head->prototypes) {
		free(row);
		return error_memory(err);
	}
	without.prototypes = row + examples_width(examples);
	likenesses = without.prototypes + size;
	ret = add_directions(head->prototypes, examples, (struct span){ 0, examples->count }, 1,
			     row, err);
	for (const struct span *fold = examples->folds;
	     !ret && fold < examples->folds + examples->fold_count; fold++) {
		memcpy(without.prototypes, head->prototypes, size * sizeof(float));
		ret = add_directions(without.prototypes, examples, *fold, -1, row, err);
		normalise(&without);
		for (size_t i = fold->first; !ret && i < fold->end; i++) {
			struct label best;

			head_rank(&best, 1, fit->logits + i * head->class_count, head->class_count);
			ret = examples_read(examples, row, (struct span){ i, i + 1 }, err);
			likenesses[count] = head_likeness(&without, row, best.index);
			count += examples->items[i].positives && likenesses[count] != 0;
		}
	}
	normalise(head);
	head->floor = choose_floor(likenesses, count);
	free(row);
	return ret;
}
