// SPDX-License-Identifier: MIT
/* "labels list": which labels the photos have, and how many photos have each. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "catalog/taught_labels.h"
#include "ops/common_types.h"
#include "ops/operation.h"

/* A predicted label counts from this score up. */
#define MIN_SCORE 0.3

struct label_count {
	const char *head, *name;
	uint64_t photos;
	uint64_t taught; /* among the photos; the others were predicted */
};

struct labels_result {
	struct label_count *labels;
	size_t label_count;
	double min_score;
};

static const struct struct_field label_count_fields[] = {
	FIELD_HEAD(struct label_count, head),
	FIELD_TEXT(struct label_count, name),
	FIELD_COUNT(struct label_count, photos),
	FIELD_COUNT(struct label_count, taught),
};
static const struct struct_type label_count_type =
	STRUCT_TYPE(struct label_count, label_count_fields);

static const struct struct_field result_fields[] = {
	FIELD_LIST(struct labels_result, labels, label_count, &label_count_type),
	FIELD_FLOAT(struct labels_result, min_score, 0, 1),
};
static const struct struct_type result_type = STRUCT_TYPE(struct labels_result, result_fields);

/* A result that is being added up. */
struct sums {
	struct labels_result *result;
	json_t *places; /* in the result's list, by head and name in lower case */
	struct memory_pool *pool;
};

static struct sums sums_start(struct labels_result *result, struct memory_pool *pool)
{
	result->min_score = MIN_SCORE;
	return (struct sums){
		.result = result,
		.places = pool_adopt_json(pool, json_object()),
		.pool = pool,
	};
}

/* Labels are the same whatever their letter case. */
static int sums_add(struct sums *sums, struct label_count count, struct error *err)
{
	struct labels_result *result = sums->result;
	char key[HEAD_NAME_SIZE + LABEL_LENGTH_LIMIT + 1];
	json_t *place;

	snprintf(key, sizeof(key), "%s/%s", count.head, count.name);
	for (char *at = strchrnul(key, '/'); *at; at++)
		*at = (char)tolower((unsigned char)*at);
	place = json_object_get(sums->places, key);
	if (place) {
		struct_add_counts(&label_count_type, &result->labels[json_integer_value(place)],
				  &count);
		return 0;
	}
	place = json_integer((json_int_t)result->label_count);
	if (json_object_set_new_nocheck(sums->places, key, place) ||
	    !pool_append(sums->pool, result->labels, result->label_count))
		return error_memory(err);
	count.head = pool_copy_text(sums->pool, count.head);
	count.name = pool_copy_text(sums->pool, count.name);
	result->labels[result->label_count - 1] = count;
	return sums->pool->failed ? error_memory(err) : 0;
}

struct counting {
	struct sums sums;
	size_t room; /* of the next two, which go by content */
	uint32_t *paths; /* that hold it, and so the rows that a search gives */
	bool *overruled; /* it has a taught label in this head */
	const struct view *view;
	const struct stored_head *head; /* whose predictions are being counted */
	bool is_earlier; /* it belongs to an earlier model, so a photo may show newer labels */
	uint64_t *photos; /* by class */
	struct error *err;
};

static uint32_t count_paths(const struct counting *counting, int64_t content)
{
	return (uint64_t)content < counting->room ? counting->paths[content] : 0;
}

static int count_taught(void *context, const struct taught *taught)
{
	struct counting *counting = context;
	uint32_t paths = count_paths(counting, taught->content);
	struct label_count count = {
		.head = taught->head, .name = taught->label, .photos = paths, .taught = paths
	};

	if (!paths || taught->negative || taught->flagged)
		return 0;
	counting->overruled[taught->content] = true;
	return sums_add(&counting->sums, count, counting->err);
}

static int count_predicted(void *context, int64_t content, const struct prediction *prediction)
{
	struct counting *counting = context;
	uint32_t paths = count_paths(counting, content);

	if (!paths || counting->overruled[content])
		return 0;
	if (counting->is_earlier) {
		const struct stored_head *shown;
		int ret = view_find_prediction(counting->view, counting->head->name, content,
					       &shown, &(struct prediction){ 0 }, counting->err);

		if (ret || shown != counting->head)
			return ret;
	}
	for (size_t i = 0; i < prediction->count; i++)
		if (prediction->labels[i].score >= (float)MIN_SCORE)
			counting->photos[prediction->labels[i].index] += paths;
	return 0;
}

static int count_version(struct counting *counting, const struct stored_head *head,
			 struct error *err)
{
	int ret;

	counting->head = head;
	counting->photos = pool_calloc(counting->sums.pool, head->class_count, sizeof(uint64_t));
	if (!counting->photos)
		return error_memory(err);
	ret = predictions_visit(counting->view->catalog, head, count_predicted, counting, err);
	for (size_t i = 0; !ret && i < head->class_count; i++) {
		struct label_count count = { .head = head->name,
					     .name = head->classes[i].name,
					     .photos = counting->photos[i] };

		if (count.photos)
			ret = sums_add(&counting->sums, count, err);
	}
	return ret;
}

static int count_head(struct counting *counting, const char *name, struct error *err)
{
	const struct view *view = counting->view;
	int ret;

	memset(counting->overruled, 0, counting->room);
	ret = taught_visit(view->catalog, name, count_taught, counting, err);
	for (size_t i = 0; i < view->layer_count; i++) {
		const struct view_layer *layer = &view->layers[i];

		counting->is_earlier = i > 0;
		for (size_t k = 0; !ret && k < layer->head_count; k++)
			if (!strcmp(layer->heads[k].name, name))
				ret = count_version(counting, &layer->heads[k], err);
	}
	return ret;
}

static int count_labels(struct operation_call *call, const void *request, void *result,
			struct error *err)
{
	struct view view;
	struct counting counting = { .sums = sums_start(result, call->pool),
				     .view = &view,
				     .err = err };
	int64_t *contents = NULL;
	size_t count = 0;
	int ret = operation_open_view(call, &view, request, err);

	if (!ret)
		ret = photos_list_contents(view.catalog, &contents, &count, err);
	counting.room = 1 + (count ? contents[count - 1] : 0);
	counting.paths = pool_calloc(call->pool, counting.room, sizeof(*counting.paths));
	counting.overruled = pool_calloc(call->pool, counting.room, sizeof(*counting.overruled));
	if (call->pool->failed)
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < count; i++)
		counting.paths[contents[i]]++;
	free(contents);

	for (size_t i = 0; !ret && i < view.name_count; i++)
		ret = count_head(&counting, view.names[i], err);
	return operation_close_view(call, &view, ret, err);
}

/* By head, with the model's own first, and then by name. */
static int compare_counts(const void *first, const void *second)
{
	const struct label_count *a = first, *b = second;

	if (!strcmp(a->head, b->head))
		return strcmp(a->name, b->name);
	if (!strcmp(a->head, BASE_HEAD))
		return -1;
	return strcmp(b->head, BASE_HEAD) ? strcmp(a->head, b->head) : 1;
}

static int merge(void *total, const struct merge_input *input, struct error *err)
{
	struct sums sums = sums_start(total, input->pool);
	int ret = 0;

	for (size_t i = 0; !ret && i < input->count; i++) {
		const struct labels_result *part = input->results[i];

		for (size_t k = 0; !ret && k < part->label_count; k++)
			ret = sums_add(&sums, part->labels[k], err);
	}
	if (!ret && input->count > 1 && sums.result->label_count)
		qsort(sums.result->labels, sums.result->label_count, sizeof(struct label_count),
		      compare_counts);
	return ret;
}

static const struct operation labels_list = {
	.name = "labels list",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.is_cached = true,
	.request = &view_request_type,
	.result = &result_type,
	.run = count_labels,
	.merge = merge,
};
OPERATION_REGISTER(labels_list);
