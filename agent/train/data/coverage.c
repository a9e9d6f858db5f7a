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

int coverage_list_expected(struct word_list *expected, const struct examples *examples,
			   struct catalog *catalog, struct error *err)
{
	bool *listed = calloc(examples->head.class_count + 1, sizeof(*listed));
	int ret;

	if (!listed)
		return error_memory(err);
	word_list_release(expected);
	ret = catalog_begin_read(catalog, err);
	for (size_t i = 0; !ret && i < examples->count; i++) {
		const struct example *example = &examples->items[i];
		const struct target *targets = example_targets(examples, example);

		for (uint32_t k = 0; !ret && k < example->target_count; k++) {
			uint32_t class = targets[k].class;

			if (targets[k].negative || listed[class])
				continue;
			ret = coverage_awaits(catalog, example->content, err);
			listed[class] = ret > 0;
			if (listed[class])
				ret = word_list_add_copy(expected,
							 examples->head.classes[class].name, err);
		}
	}
	free(listed);
	return catalog_end(catalog, ret, err);
}

static int compare_labels(const void *a, const void *b)
{
	return text_compare_words(*(const char *const *)a, *(const char *const *)b);
}

int coverage_check(const struct word_list *expected, const struct examples *examples,
		   const char *model, struct error *err)
{
	size_t classes = examples->head.class_count, count = 0, absent = 0, distinct = 0;
	const char **learned = calloc(classes + expected->count + 1, sizeof(*learned));
	uint32_t *found = calloc(classes + 1, sizeof(*found));
	const char **missing, *first;
	int ret = 0;

	if (!learned || !found) {
		ret = error_memory(err);
		goto out;
	}
	/* With no items, as when they stay on the stores, all classes count. */
	if (examples->count)
		examples_find_classes(examples, found);
	for (size_t i = 0; i < classes; i++)
		if (found[i] || !examples->count)
			learned[count++] = examples->head.classes[i].name;
	qsort(learned, count, sizeof(*learned), compare_labels);

	missing = learned + classes;
	for (size_t i = 0; i < expected->count; i++)
		if (!bsearch(&expected->words[i], learned, count, sizeof(*learned), compare_labels))
			missing[absent++] = expected->words[i];
	first = missing[0];
	qsort(missing, absent, sizeof(*missing), compare_labels);
	for (size_t i = 0; i < absent; i++)
		distinct += !i || compare_labels(&missing[i - 1], &missing[i]);
	if (distinct)
		ret = error_set(err, -EAGAIN,
				"the head would lack %s taught class%s, such as '%.100s', whose "
				"photos have no features from %.300s yet or cannot be read: run "
				"'ndpipe label' on them, or use --force to do without",
				text_number(distinct), distinct == 1 ? "" : "es", first, model);
out:
	free(found);
	free(learned);
	return ret;
}
