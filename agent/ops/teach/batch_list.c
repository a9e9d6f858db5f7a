// SPDX-License-Identifier: MIT
#include "ops/teach/batch_list.h"

#include <stdlib.h>

#include "base/text.h"
#include "exchange/records.h"
#include "ops/common_types.h"

static int list(struct operation_call *call, const void *request, void *result, struct error *err)
{
	struct catalog *catalog = call->ctx->catalog;
	struct batch_list *found = result;
	int ret = catalog_begin_read(catalog, err);

	if (!ret)
		ret = batches_list(catalog, request, &found->batches, &found->count, call->pool,
				   err);
	return catalog_end(catalog, ret, err);
}

static const struct struct_field filter_fields[] = {
	FIELD_TEXT(struct batch_filter, head, .optional = true, .check = head_check_name),
	FIELD_INT(struct batch_filter, number, 0, INT64_MAX),
	FIELD_BOOL(struct batch_filter, next_to_undo),
	FIELD_INT(struct batch_filter, limit, 0, INT64_MAX),
};
static const struct struct_type filter_type = STRUCT_TYPE(struct batch_filter, filter_fields);

static const struct struct_field summary_fields[] = {
	FIELD_STRUCT(struct batch_summary, batch, &batch_type),
	FIELD_TEXT(struct batch_summary, command),
	FIELD_INT(struct batch_summary, undoes, 0, INT64_MAX),
	FIELD_BOOL(struct batch_summary, undone),
	FIELD_COUNT(struct batch_summary, counts.taught),
	FIELD_COUNT(struct batch_summary, counts.removed),
	FIELD_WORDS(struct batch_summary, heads, .most = BATCH_NAMES_LIMIT),
	FIELD_WORDS(struct batch_summary, labels, .most = BATCH_NAMES_LIMIT),
};
static const struct struct_type summary_type = STRUCT_TYPE(struct batch_summary, summary_fields);

static const struct struct_field list_fields[] = {
	FIELD_LIST(struct batch_list, batches, count, &summary_type, .most = BATCHES_KEPT),
};
static const struct struct_type list_type = STRUCT_TYPE(struct batch_list, list_fields);

static int compare_newest_first(const void *first, const void *second)
{
	const struct batch_summary *a = first, *b = second;

	return ORDER(b->batch.number, a->batch.number) ?: ORDER(b->batch.time, a->batch.time);
}

static void join_names(struct word_list *names, const struct word_list *more,
		       struct memory_pool *pool)
{
	const struct word_list *parts[] = { names, more };
	struct word_list all = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		for (size_t k = 0; k < parts[i]->count && all.count < BATCH_NAMES_LIMIT; k++)
			if (!word_list_has(&all, parts[i]->words[k]))
				pool_append_word(pool, &all, parts[i]->words[k]);
	*names = all;
}

static void join_parts(struct batch_summary *summary, const struct batch_summary *part,
		       struct memory_pool *pool)
{
	struct_add_counts(&summary_type, summary, part);
	summary->undoes = MAX(summary->undoes, part->undoes);
	summary->undone &= part->undone;
	join_names(&summary->heads, &part->heads, pool);
	join_names(&summary->labels, &part->labels, pool);
}

static int merge(void *total, const struct merge_input *input, struct error *err)
{
	const struct batch_filter *filter = input->request;
	struct batch_list *all = total;
	size_t kept = 0;

	for (size_t i = 0; i < input->count; i++) {
		const struct batch_list *part = input->results[i];

		for (size_t k = 0; k < part->count; k++) {
			if (!pool_append(input->pool, all->batches, all->count))
				return error_memory(err);
			all->batches[all->count - 1] = part->batches[k];
		}
	}
	if (all->count)
		qsort(all->batches, all->count, sizeof(*all->batches), compare_newest_first);
	for (size_t i = 0; i < all->count; i++) {
		if (kept && !compare_newest_first(&all->batches[kept - 1], &all->batches[i]))
			join_parts(&all->batches[kept - 1], &all->batches[i], input->pool);
		else
			all->batches[kept++] = all->batches[i];
	}
	all->count = filter->limit ? MIN(kept, (size_t)filter->limit) : kept;
	return input->pool->failed ? error_memory(err) : 0;
}

/* It counts as a change, so that a store first applies the batches that it has missed. */
const struct operation batch_list_operation = {
	.name = "batches",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &filter_type,
	.result = &list_type,
	.run = list,
	.merge = merge,
};
OPERATION_REGISTER(batch_list_operation);

static json_t *number_or_null(int64_t number)
{
	return number ? json_integer(number) : json_null();
}

json_t *batch_describe(const struct label_batch *batch)
{
	return json_pack("{so so so}", "batch", number_or_null(batch->number), "time",
			 batch->time ? time_to_json(batch->time / 1000000) : json_null(), "by",
			 *batch->author ? records_string(batch->author) : json_null());
}

static json_t *describe_names(const struct word_list *names)
{
	json_t *list = json_array();

	for (size_t i = 0; i < names->count; i++)
		append_json(&list, records_string(names->words[i]));
	return list;
}

static json_t *describe_summary(const struct batch_summary *summary)
{
	json_t *object = batch_describe(&summary->batch);
	json_t *more = json_pack(
		"{so so sb sI sI so so}", "command", records_string(summary->command), "undoes",
		number_or_null(summary->undoes), "undone", summary->undone, "taught",
		(json_int_t)summary->counts.taught, "removed", (json_int_t)summary->counts.removed,
		"heads", describe_names(&summary->heads), "labels",
		describe_names(&summary->labels));

	if (!json_object_update_new(object, more))
		return object;
	json_decref(object);
	return NULL;
}

json_t *batch_list_describe(const struct batch_list *list)
{
	json_t *objects = json_array();

	for (size_t i = 0; i < list->count; i++)
		append_json(&objects, describe_summary(&list->batches[i]));
	return objects;
}

struct origin_search {
	struct operation_call *call;
	const char *head, *path;
	struct error *err;
};

static int emit_origin(void *context, const struct taught *taught)
{
	const struct origin_search *search = context;
	struct label_origin_record record = { .path = search->path,
					      .head = taught->head,
					      .label = taught->label,
					      .negative = taught->negative,
					      .batch.time = taught->taught_at };
	int ret;

	if (search->head && strcmp(search->head, taught->head) != 0)
		return 0;
	text_copy(record.batch.author, taught->taught_by);
	ret = batch_find_number(search->call->ctx->catalog, taught->taught_at, &record.batch.number,
				search->err);
	if (ret)
		return ret;
	return search->call->emit(search->call, &record, search->err);
}

static int find_origins(struct operation_call *call, const void *argument, void *result,
			struct error *err)
{
	const struct origins_request *request = argument;
	struct origin_search search = { .call = call, .head = request->head, .err = err };
	struct catalog *catalog = call->ctx->catalog;
	int ret = catalog_begin_read(catalog, err);

	for (size_t i = 0; !ret && i < request->paths.count; i++) {
		struct photo photo;

		search.path = request->paths.words[i];
		ret = photo_find(catalog, &photo, search.path, err);
		if (ret > 0)
			ret = taught_visit_content(catalog, photo.content.id, emit_origin, &search,
						   err);
	}
	return catalog_end(catalog, ret, err);
}

static const struct struct_field origins_fields[] = {
	FIELD_TEXT(struct origins_request, head, .optional = true, .check = head_check_name),
	FIELD_WORDS(struct origins_request, paths, .is_path = true),
};
static const struct struct_type origins_type = STRUCT_TYPE(struct origins_request, origins_fields);

static const struct struct_field record_fields[] = {
	FIELD_PATH(struct label_origin_record, path),
	FIELD_HEAD(struct label_origin_record, head),
	FIELD_TEXT(struct label_origin_record, label),
	FIELD_BOOL(struct label_origin_record, negative),
	FIELD_STRUCT(struct label_origin_record, batch, &batch_type),
};
static const struct struct_type record_type =
	STRUCT_TYPE(struct label_origin_record, record_fields);

const struct operation origins_operation = {
	.name = "origins",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &origins_type,
	.record = &record_type,
	.run = find_origins,
};
OPERATION_REGISTER(origins_operation);
