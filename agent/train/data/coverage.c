// SPDX-License-Identifier: MIT
#include "train/data/coverage.h"

#include <stdlib.h>

#include "base/text.h"
#include "catalog/photos.h"

static int stop_at_photo(void *context, const struct photo *photo)
{
	return 1;
}

int coverage_awaits(struct catalog *catalog, int64_t content, struct error *err)
{
	return photos_visit_holding(catalog, content, 1, stop_at_photo, NULL, err);
}

static int expect_labels(json_t *expected, const struct examples *examples,
			 const struct example *example, struct catalog *catalog, struct error *err)
{
	const struct target *targets = example_targets(examples, example);

	for (uint32_t i = 0; i < example->target_count; i++) {
		const char *label = examples->head.classes[targets[i].class].name;
		int held;

		if (targets[i].negative || json_object_get(expected, label))
			continue;
		held = coverage_awaits(catalog, example->content, err);
		if (held <= 0)
			return held;
		if (json_object_set_new(expected, label, json_true()))
			return error_memory(err);
	}
	return 0;
}

int coverage_list_expected(json_t **expected, const struct examples *examples,
			   struct catalog *catalog, struct error *err)
{
	int ret = 0;

	*expected = json_object();
	if (!*expected)
		return error_memory(err);
	for (size_t i = 0; !ret && i < examples->count; i++)
		ret = expect_labels(*expected, examples, &examples->items[i], catalog, err);
	return ret;
}

static int compare_labels(const void *a, const void *b)
{
	return text_compare_words(*(const char *const *)a, *(const char *const *)b);
}

/*
 * Returns how many @names got. With no items, as when they stay on the stores, all classes count.
 */
static size_t list_learned(const char **names, uint32_t *found, const struct examples *examples)
{
	size_t count = 0;

	if (examples->count)
		examples_find_classes(examples, found);
	for (size_t i = 0; i < examples->head.class_count; i++)
		if (found[i] || !examples->count)
			names[count++] = examples->head.classes[i].name;
	qsort(names, count, sizeof(*names), compare_labels);
	return count;
}

int coverage_check(json_t *expected, const struct examples *examples, const char *model,
		   struct error *err)
{
	const char **names = calloc(examples->head.class_count + 1, sizeof(*names));
	uint32_t *found = calloc(examples->head.class_count + 1, sizeof(*found));
	const char *label, *first = NULL;
	size_t count, absent = 0;
	json_t *value;
	int ret = 0;

	if (!names || !found) {
		ret = error_memory(err);
		goto out;
	}
	count = list_learned(names, found, examples);
	json_object_foreach(expected, label, value) {
		if (bsearch(&label, names, count, sizeof(*names), compare_labels))
			continue;
		first = first ?: label;
		absent++;
	}
	if (absent)
		ret = error_set(err, -EAGAIN,
				"the head would lack %s taught class%s, such as '%.100s', whose "
				"photos have no features from %.300s yet or cannot be read: run "
				"'ndpipe label' on them, or use --force to do without",
				text_number(absent), absent == 1 ? "" : "es", first, model);
out:
	free(found);
	free(names);
	return ret;
}
