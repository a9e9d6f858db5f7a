// SPDX-License-Identifier: MIT
#include "ops/label_counts.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/message.h"
#include "catalog/taught_labels.h"
#include "catalog/label_view.h"
#include "exchange/records.h"

/* Far more than any cluster has, and no sum of such counts overflows. */
#define COUNT_LIMIT ((int64_t)1 << 40)

struct counting {
	uint32_t *
		copies; /* by content: the paths that hold it, and so the rows that a search gives */
	bool *overruled; /* by content, in this head */
	size_t room;
	int64_t *photos; /* by class */
	json_t *sums;
	struct error *err;
};

static int add_count(json_t *entry, const char *key, int64_t count)
{
	return json_object_set_new(
		entry, key,
		json_integer(fields_number(entry, key) + MIN(MAX(count, 0), COUNT_LIMIT)));
}

/* Labels are one whatever their letter case. */
static int add_label(json_t *sums, const char *head, const char *name, int64_t photos,
		     int64_t taught)
{
	char key[HEAD_NAME_SIZE + LABEL_LENGTH_LIMIT + 1];
	json_t *entry;

	snprintf(key, sizeof(key), "%s/%s", head, name);
	for (char *at = strchrnul(key, '/'); *at; at++)
		*at = (char)tolower((unsigned char)*at);
	entry = json_object_get(sums, key);
	if (!entry) {
		entry = json_pack("{so so}", "head", records_string(head), "name",
				  records_string(name));
		if (json_object_set_new_nocheck(sums, key, entry))
			return -1;
	}
	return add_count(entry, "photos", photos) | add_count(entry, "taught", taught);
}

int inventory_add(json_t *sums, const json_t *labels)
{
	int failed = !sums;

	for (size_t i = 0; !failed && i < json_array_size(labels); i++) {
		const json_t *label = json_array_get(labels, i);

		failed = add_label(sums, fields_text(label, "head"), fields_text(label, "name"),
				   fields_number(label, "photos"), fields_number(label, "taught"));
	}
	return failed ? -1 : 0;
}

json_t *inventory_list(json_t *sums)
{
	json_t *list = json_array(), *entry;
	int failed = !sums;
	const char *key;

	json_object_foreach(sums, key, entry)
		failed |= json_array_append(list, entry);
	json_decref(sums);
	if (failed)
		json_decref(list);
	return failed ? NULL : list;
}

static uint32_t copies_of(const struct counting *counting, int64_t content)
{
	return (uint64_t)content < counting->room ? counting->copies[content] : 0;
}

static int count_taught(void *context, const struct taught *taught)
{
	struct counting *counting = context;
	uint32_t copies = copies_of(counting, taught->content);

	if (!copies || taught->negative || taught->flagged)
		return 0;
	counting->overruled[taught->content] = true;
	return add_label(counting->sums, taught->head, taught->label, copies, copies) ?
		error_memory(counting->err) :
		0;
}

static int count_predicted(void *context, int64_t content, const struct prediction *prediction)
{
	struct counting *counting = context;
	uint32_t copies = copies_of(counting, content);

	for (size_t i = 0; copies && !counting->overruled[content] && i < prediction->count; i++)
		if (prediction->labels[i].score >= (float)INVENTORY_MIN_SCORE)
			counting->photos[prediction->labels[i].index] += copies;
	return 0;
}

static int count_version(struct counting *counting, struct catalog *catalog,
			 const struct stored_head *head)
{
	int ret;

	counting->photos = calloc(head->class_count + 1, sizeof(*counting->photos));
	if (!counting->photos)
		return error_memory(counting->err);
	ret = predictions_visit(catalog, head, count_predicted, counting, counting->err);
	for (size_t i = 0; !ret && i < head->class_count; i++)
		if (counting->photos[i] &&
		    add_label(counting->sums, head->name, head->classes[i].name,
			      counting->photos[i], 0))
			ret = error_memory(counting->err);
	free(counting->photos);
	return ret;
}

static int count_head(struct counting *counting, const struct view *view, const char *name)
{
	int ret;

	memset(counting->overruled, 0, counting->room);
	ret = taught_visit(view->catalog, name, count_taught, counting, counting->err);
	for (size_t i = 0; !ret && view->layer_count && i < view->layers->head_count; i++)
		if (!strcmp(view->layers->heads[i].name, name))
			ret = count_version(counting, view->catalog, &view->layers->heads[i]);
	return ret;
}

static int count_copies(struct counting *counting, struct catalog *catalog)
{
	int64_t *contents;
	size_t count;
	int ret = photos_list_contents(catalog, &contents, &count, counting->err);

	counting->room = 1 + (count ? contents[count - 1] : 0);
	counting->copies = calloc(counting->room, sizeof(*counting->copies));
	counting->overruled = calloc(counting->room, sizeof(*counting->overruled));
	if (!counting->copies || !counting->overruled)
		ret = error_memory(counting->err);
	for (size_t i = 0; !ret && i < count; i++)
		counting->copies[contents[i]]++;
	free(contents);
	return ret;
}

int inventory_make(json_t **labels, struct catalog *catalog, struct error *err)
{
	struct counting counting = { .sums = json_object(), .err = err };
	struct view view = { 0 };
	int ret = catalog_begin_read(catalog, err) ?: view_open(&view, catalog, NULL, NULL, err);

	ret = ret ?: count_copies(&counting, catalog);
	for (size_t i = 0; !ret && i < view.name_count; i++)
		ret = count_head(&counting, &view, view.names[i]);
	view_close(&view);
	free(counting.copies);
	free(counting.overruled);

	ret = catalog_end(catalog, ret, err);
	*labels = ret ? NULL : inventory_list(json_incref(counting.sums));
	json_decref(counting.sums);
	return ret || *labels ? ret : error_memory(err);
}
