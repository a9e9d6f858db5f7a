// SPDX-License-Identifier: MIT
#include "train/examples.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/file.h"
#include "base/pages.h"
#include "base/text.h"
#include "catalog/features.h"
#include "catalog/taught.h"
#include "kernels/cpu/vector.h"

/* Photos "commonly" have several labels if a fifth do, and no fewer than this. */
#define FEWEST_WITH_SEVERAL 5
#define CONTRAST_PHOTOS 1000

struct loading {
	struct examples *examples;
	struct catalog *catalog;
	const struct backbone *backbone;
	struct error *err;
};

static int compare_name(const void *name, const void *class)
{
	return strcasecmp(name, ((const struct class_name *)class)->name);
}

/* Targets of one content come one after another. */
static int add_target(struct loading *loading, int64_t content, struct target target,
		      const char *group)
{
	struct examples *examples = loading->examples;
	struct example *example = examples->count ? &examples->items[examples->count - 1] : NULL;
	struct target *slot;

	if (!example || example->content != content) {
		example = array_append(examples->items, examples->count);
		if (example)
			*example =
				(struct example){ content, .first_target = examples->target_count };
	}
	slot = array_append(examples->targets, examples->target_count);
	if (!example || !slot)
		return error_memory(loading->err);
	*slot = target;
	example->target_count++;
	example->positives += !target.negative;
	if (group && !example->unit)
		example->unit = XXH3_64bits(group, strlen(group));
	return 0;
}

static int add_taught(void *context, const struct taught *taught)
{
	struct loading *loading = context;
	const struct stored_head *head = &loading->examples->head;
	const struct class_name *class = bsearch(taught->label, head->classes, head->class_count,
						 sizeof(*class), compare_name);

	if (taught->flagged || !class)
		return 0;
	return add_target(loading, taught->content,
			  (struct target){ class - head->classes, taught->negative },
			  taught->group);
}

static size_t record_size(const struct examples *examples)
{
	return examples->feature_count * sizeof(half);
}

static int make_room(struct loading *loading, size_t memory)
{
	struct examples *examples = loading->examples;
	char path[PATH_MAX];
	int ret;

	examples->room = (examples->count + CONTRAST_PHOTOS) * record_size(examples);
	examples->features = examples->room <= memory ? pages_map(examples->room) : NULL;
	if (examples->features)
		return 0;
	ret = path_format(path, loading->err, "%s/spill-XXXXXX", catalog_folder(loading->catalog));
	if (ret)
		return ret;
	examples->spill = mkostemp(path, O_CLOEXEC);
	return examples->spill < 0 || unlink(path) ?
		error_errno(loading->err, "cannot write %s", path) :
		0;
}

/* Those from @first on that have no sound features are dropped. */
static int copy_features(struct loading *loading, size_t first)
{
	struct examples *examples = loading->examples;
	size_t size = record_size(examples), kept = first;

	for (size_t i = first; i < examples->count; i++) {
		struct example example = examples->items[i];
		const half *features;
		int ret = features_read(loading->catalog, loading->backbone, example.content,
					&features, loading->err);

		if (!ret || ret == ERROR_DAMAGED_FEATURES)
			continue;
		if (ret < 0)
			return ret;
		example.slot = examples->slots++;
		example.fingerprint = XXH3_64bits(features, size);
		examples->items[kept++] = example;
		if (examples->features)
			memcpy((char *)examples->features + example.slot * size, features, size);
		else if ((ret = file_write_at(examples->spill, features, size,
					      (off_t)(example.slot * size))))
			return error_code(loading->err, ret, "cannot write in %s",
					  catalog_folder(loading->catalog));
	}
	examples->count = kept;
	return 0;
}

/* A label with no positive example is no class, and its negatives teach nothing. */
static int drop_empty_classes(struct examples *examples, struct error *err)
{
	struct stored_head *head = &examples->head;
	uint32_t *numbers = calloc(head->class_count + 1, sizeof(*numbers)), kept = 0; /* from 1 */
	size_t count = 0;

	if (!numbers)
		return error_memory(err);
	for (const struct example *example = examples->items;
	     example < examples->items + examples->count; example++)
		for (uint32_t i = 0; i < example->target_count; i++)
			numbers[example_targets(examples, example)[i].class] |=
				!example_targets(examples, example)[i].negative;
	for (size_t i = 0; i < head->class_count; i++) {
		if (numbers[i]) {
			head->classes[kept] = head->classes[i];
			numbers[i] = ++kept;
		} else {
			free(head->classes[i].name);
			free(head->classes[i].synonyms);
		}
	}
	head->class_count = kept;

	for (size_t i = 0; i < examples->count; i++) {
		struct example example = examples->items[i];
		struct target *targets = examples->targets + example.first_target;

		kept = 0;
		for (uint32_t k = 0; k < example.target_count; k++)
			if (numbers[targets[k].class])
				targets[kept++] = (struct target){ numbers[targets[k].class] - 1,
								   targets[k].negative };
		example.target_count = kept;
		examples->several += example.positives > 1;
		if (kept)
			examples->items[count++] = example;
	}
	examples->count = count;
	free(numbers);
	return 0;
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
		ret = examples_read(examples, row, (struct span){ index, index + 1 }, err);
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
static int add_contrast(struct loading *loading)
{
	struct examples *examples = loading->examples;
	size_t width = examples->feature_count, count = 0;
	float *sum = calloc(2 * examples_width(examples), sizeof(float)), *row = sum + width, usual;
	int64_t *contents = NULL;
	int ret;

	if (!sum)
		return error_memory(loading->err);
	ret = measure_class(examples, sum, row, &usual, loading->err) ?:
		features_sample(loading->catalog, loading->backbone->id, examples->head.name,
				CONTRAST_PHOTOS, &contents, &count, loading->err);
	for (size_t i = 0; !ret && i < count; i++) {
		ret = features_load(loading->catalog, loading->backbone, contents[i], row,
				    loading->err);
		if (ret > 0 &&
		    cpu_dot(sum, row, width) <
			    usual * cpu_length(sum, width) * cpu_length(row, width))
			ret = add_target(loading, contents[i], (struct target){ 0, true }, NULL);
		else if (ret > 0 || ret == ERROR_DAMAGED_FEATURES)
			ret = 0;
	}
	free(contents);
	free(sum);
	return ret ?: copy_features(loading, examples->taught);
}

int examples_load(struct examples *examples, struct catalog *catalog,
		  const struct backbone *backbone, const char *name, size_t memory,
		  struct error *err)
{
	struct loading loading = { examples, catalog, backbone, err };
	struct stored_head *head = &examples->head;
	size_t listed;
	int ret;

	*examples = (struct examples){ .feature_count = backbone->feature_count, .spill = -1 };
	ret = taught_list_labels(catalog, head, name, err);
	if (!ret && head->class_count)
		ret = taught_visit(catalog, name, add_taught, &loading, err);
	listed = examples->count;
	ret = ret ?: make_room(&loading, memory) ?: copy_features(&loading, 0);
	examples->lacking = listed - examples->count;
	ret = ret ?: drop_empty_classes(examples, err);
	if (ret)
		return ret;
	if (head->class_count > CLASS_LIMIT)
		return error_set(err, -E2BIG, "%s classes is over the limit of %s",
				 text_number(head->class_count), text_number(CLASS_LIMIT));

	examples->taught = examples->count;
	head->kept = MIN(head->class_count, LABELS_KEPT);
	head->independent = head->class_count == 1 ||
		(examples->several >= FEWEST_WITH_SEVERAL &&
		 5 * examples->several >= examples->count);
	return head->class_count == 1 ? add_contrast(&loading) : 0;
}

void examples_release(struct examples *examples)
{
	if (examples->spill >= 0)
		close(examples->spill);
	pages_unmap(examples->features, examples->room);
	free(examples->targets);
	free(examples->items);
	stored_head_release(&examples->head);
}

int examples_read(const struct examples *examples, float *rows, struct span span, struct error *err)
{
	size_t count = examples->feature_count, size = record_size(examples);
	half *buffer = examples->features ? NULL : malloc(size);
	int ret = examples->features || buffer ? 0 : -ENOMEM;

	for (size_t i = span.first; !ret && i < span.end; i++, rows += count + 1) {
		size_t slot = examples->items[i].slot;

		if (buffer)
			ret = file_read_at(examples->spill, buffer, size, (off_t)(slot * size));
		cpu_from_half(rows, buffer ?: examples->features + slot * count, count);
		rows[count] = 1;
	}
	free(buffer);
	return ret ? error_code(err, ret, "cannot read the examples back") : 0;
}
