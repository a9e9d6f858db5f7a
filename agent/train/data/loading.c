// SPDX-License-Identifier: MIT
/* Copying examples out of a catalog. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "catalog/features.h"
#include "catalog/taught_labels.h"
#include "kernels/cpu/vector.h"
#include "train/data/coverage.h"

#define CONTRAST_PHOTOS 1000

struct loading {
	struct examples *examples;
	struct error *err;
};

static int compare_name(const void *name, const void *class)
{
	return strcasecmp(name, ((const struct class_name *)class)->name);
}

/* Labels of one content come one after another. */
static int add_taught(void *context, const struct taught *taught)
{
	struct loading *loading = context;
	struct examples *examples = loading->examples;
	const struct stored_head *head = &examples->head;
	const struct class_name *class = bsearch(taught->label, head->classes, head->class_count,
						 sizeof(*class), compare_name);
	struct example example = { .content = taught->content }, *last;
	struct target target;
	int ret = 0;

	if (taught->flagged || !class)
		return 0;
	memcpy(&example.hash, taught->digest.bytes, sizeof(example.hash));
	if (!examples->count || examples->items[examples->count - 1].content != taught->content)
		ret = examples_append(examples, &example, loading->err);
	if (ret)
		return ret;

	last = &examples->items[examples->count - 1];
	if (taught->group && !last->group)
		last->group = XXH3_64bits(taught->group, strlen(taught->group));
	target = (struct target){ .class = class - head->classes, .negative = taught->negative };
	return examples_add_target(examples, target, loading->err);
}

int examples_list(struct examples *examples, struct catalog *catalog,
		  const struct backbone *backbone, const char *name, struct error *err)
{
	struct loading loading = { .examples = examples, .err = err };
	int ret;

	examples_init(examples, backbone->feature_count);
	ret = taught_list_labels(catalog, &examples->head, name, err);
	if (!ret && examples->head.class_count)
		ret = taught_visit(catalog, name, add_taught, &loading, err);
	examples->taught = examples->count;
	return ret;
}

/* Those from @first on that have no sound features are dropped. */
static int copy_features(struct examples *examples, size_t first, struct catalog *catalog,
			 const struct backbone *backbone, struct error *err)
{
	size_t kept = first;

	for (size_t i = first; i < examples->count; i++) {
		const half *features;
		int ret = features_read(catalog, backbone, examples->items[i].content, &features,
					err);

		if (!ret || ret == ERROR_DAMAGED_FEATURES) {
			ret = coverage_awaits(catalog, examples->items[i].content, err);
			if (ret < 0)
				return ret;
			examples->absent += !ret && i < examples->taught;
			continue;
		}
		examples->items[kept] = examples->items[i];
		if (ret > 0)
			ret = examples_keep_features(examples, kept++, features, err);
		if (ret)
			return ret;
	}
	examples->count = kept;
	return 0;
}

int examples_fetch(struct examples *examples, struct catalog *catalog,
		   const struct backbone *backbone, size_t memory, struct error *err)
{
	size_t listed = examples->count;
	int ret = examples_reserve(examples, listed + CONTRAST_PHOTOS, memory,
				   catalog_folder(catalog), err);

	examples->absent = 0;
	if (!ret)
		ret = copy_features(examples, 0, catalog, backbone, err);
	examples->taught = examples->count;
	examples->lacking = listed - examples->count;
	return ret;
}

/* Sums the positives' directions, and finds the mean cosine between one and the sum of the rest. */
static int measure_class(const struct examples *examples, float *sum, float *row, float *usual,
			 struct error *err)
{
	size_t width = examples->feature_count, positives = 0;
	int ret = 0;

	*usual = 0;
	for (size_t i = 0; !ret && i < 2 * examples->count; i++) {
		size_t index = i % examples->count;
		float along;

		if (!examples->items[index].positives)
			continue;
		ret = examples_read(examples, row, span_of_one(index), err);
		along = cpu_dot(sum, row, width) / cpu_length(row, width);
		positives += i == index;
		if (i == index)
			cpu_add_scaled(sum, row, 1 / cpu_length(row, width), width);
		else if (positives > 1)
			*usual += (along - 1) / (float)positives /
				sqrtf(fmaxf(cpu_dot(sum, sum, width) - 2 * along + 1, 1e-9f));
	}
	if (positives < 2)
		*usual = 1;
	return ret;
}

/* Photos as like the class as its typical example may well belong to it, and are no contrast. */
int examples_add_contrast(struct examples *examples, struct catalog *catalog,
			  const struct backbone *backbone, struct error *err)
{
	size_t width = examples->feature_count, count = 0;
	float *sum = calloc(2 * examples_width(examples), sizeof(float)), *row = sum + width, usual;
	int64_t *contents = NULL;
	int ret;

	if (!sum)
		return error_memory(err);
	ret = measure_class(examples, sum, row, &usual, err);
	if (!ret)
		ret = features_sample(catalog, backbone->id, examples->head.name, CONTRAST_PHOTOS,
				      &contents, &count, err);
	for (size_t i = 0; !ret && i < count; i++) {
		ret = features_load(catalog, backbone, contents[i], row, err);
		if (ret <= 0 ||
		    !(cpu_dot(sum, row, width) <
		      usual * cpu_length(sum, width) * cpu_length(row, width))) {
			ret = ret == ERROR_DAMAGED_FEATURES ? 0 : MIN(ret, 0);
			continue;
		}
		ret = examples_append(examples, &(struct example){ .content = contents[i] }, err);
		if (!ret)
			ret = examples_add_target(examples, (struct target){ .negative = true },
						  err);
	}
	free(contents);
	free(sum);
	if (ret)
		return ret;
	return copy_features(examples, examples->taught, catalog, backbone, err);
}
