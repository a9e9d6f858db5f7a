// SPDX-License-Identifier: MIT
#include "ops/teach/default_kinds.h"

#include <stdlib.h>

#include "base/text.h"

static int compare_photos(const struct label_item *a, const struct label_item *b)
{
	return strcmp(a->path, b->path) ?: strcmp(a->host ?: "", b->host ?: "");
}

static int compare_items(const void *first, const void *second)
{
	const struct label_item *a = first, *b = second;

	return strcmp(a->head, b->head) ?: compare_photos(a, b);
}

/* @items are one head's, in order of their photos. */
static enum head_kind kind_of_table(const struct label_item *items, size_t count)
{
	const struct label_item *first = NULL, *previous = NULL;
	bool several_labels = false, one_each = true;

	for (const struct label_item *item = items; item < items + count; item++) {
		bool ends_photo = item + 1 == items + count || compare_photos(item, item + 1);

		if (item->kind)
			return item->kind;
		if (!item->negative) {
			first = first ?: item;
			several_labels |= !text_same_words(item->label, first->label);
			one_each &= !previous || text_same_words(item->label, previous->label);
			previous = item;
		}
		if (ends_photo) {
			one_each &= !!previous;
			previous = NULL;
		}
	}
	return several_labels && one_each ? HEAD_KIND_CLASSES : HEAD_KIND_TAGS;
}

static int add_default(struct teach_options *options, const char *head, enum head_kind kind,
		       struct memory_pool *pool, struct error *err)
{
	struct default_kind *added = pool_append(pool, options->defaults, options->default_count);

	if (!added)
		return error_memory(err);
	*added = (struct default_kind){ .kind = kind };
	text_copy(added->head, head);
	return 0;
}

int default_kinds_choose(struct teach_options *options, const struct label_source *labels,
			 bool is_table, struct memory_pool *pool, struct error *err)
{
	enum head_kind usual =
		labels->origin == LABELS_IN_FOLDERS ? HEAD_KIND_CLASSES : HEAD_KIND_TAGS;
	size_t count = labels->list.count;
	struct label_item *items;
	int ret = 0;

	if (!is_table || !count)
		return add_default(options, options->head ?: DEFAULT_HEAD, usual, pool, err);
	items = calloc(count, sizeof(*items));
	if (!items)
		return error_memory(err);
	for (size_t i = 0; i < count; i++) {
		items[i] = labels->list.items[i];
		items[i].head = teach_head_of(options, &items[i]);
		items[i].negative |= options->negative;
	}
	qsort(items, count, sizeof(*items), compare_items);
	for (size_t start = 0, end = 0; !ret && start < count; start = end) {
		while (end < count && !strcmp(items[end].head, items[start].head))
			end++;
		ret = add_default(options, items[start].head,
				  kind_of_table(items + start, end - start), pool, err);
	}
	free(items);
	return ret;
}
