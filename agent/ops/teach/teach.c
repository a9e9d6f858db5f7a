// SPDX-License-Identifier: MIT
#include "ops/teach/teach.h"

#include <inttypes.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/teaching/spellings.h"

/* Photos with several labels that are named one by one. */
#define NAMED_LIMIT 5

struct teaching {
	struct catalog *catalog;
	const struct teach_options *options;
	struct teach_result *result;
	struct view view;
	struct label_batch batch;
	struct spellings spellings;
	uint64_t on_labelled_photos; /* labels whose photo has another */
};

const char *teach_head_of(const struct teach_options *options, const struct label_item *item)
{
	if (options->head)
		return options->head;
	return item->head ?: DEFAULT_HEAD;
}

/* It records whether the head had predicted otherwise, since that is what shows drift. */
static int add_label(struct teaching *teaching, const struct taught *taught, struct error *err)
{
	const struct stored_head *head;
	struct prediction prediction;
	bool predicted = false;
	int ret;

	ret = view_find_prediction(&teaching->view, taught->head, taught->content, &head,
				   &prediction, err);
	if (ret)
		return ret;
	for (size_t i = 0; head && i < prediction.count; i++)
		predicted |= (head->independent ? prediction.labels[i].score > 0.5f : !i) &&
			!strcasecmp(head->classes[prediction.labels[i].index].name, taught->label);
	return taught_add(teaching->catalog, taught, head ? predicted == taught->negative : -1,
			  err);
}

static int apply_label(struct teaching *teaching, struct label_item *item, int64_t content,
		       struct error *err)
{
	const struct teach_options *options = teaching->options;
	struct teach_counts *result = &teaching->result->counts;
	struct taught taught = {
		.content = content,
		.head = teach_head_of(options, item),
		.taught_at = teaching->batch.time,
		.taught_by = teaching->batch.author,
		.group = item->group ?: options->group,
		.negative = item->negative || options->negative,
		.flagged = item->flagged,
	};
	int ret;

	ret = spellings_use_known(&teaching->spellings, teaching->catalog, taught.head,
				  &item->label, err);
	if (ret)
		return ret;
	taught.label = item->label;
	if (options->remove)
		ret = taught_remove(teaching->catalog, content, taught.head, taught.label, err);
	else
		ret = add_label(teaching, &taught, err);
	if (ret < 0)
		return ret;
	if (!ret)
		result->unchanged++;
	else if (options->remove)
		result->removed++;
	else
		result->taught++;
	return options->replace ? taught_keep(teaching->catalog, &taught, err) : 0;
}

struct other_label {
	const char *head, *label;
	char found[LABEL_LENGTH_LIMIT + 1];
};

static int find_other_label(void *context, const struct taught *taught)
{
	struct other_label *other = context;

	if (taught->negative || taught->flagged || strcmp(taught->head, other->head) != 0)
		return 0;
	text_copy(other->found, taught->label);
	return strcasecmp(taught->label, other->label) != 0;
}

/* Two labels on a photo are usual among tags, but among classes they are often a slip. */
static int mention_other_labels(struct teaching *teaching, const struct label_list *list,
				const int64_t *contents, struct error *err)
{
	for (size_t i = 0; i < list->count; i++) {
		const struct label_item *item = &list->items[i];
		struct other_label other = { .head = teach_head_of(teaching->options, item),
					     .label = item->label };
		struct head_state state;
		int ret;

		if (!contents[i] || item->negative)
			continue;
		ret = head_state_find(teaching->catalog, &state, other.head, err);
		if (ret)
			return ret;
		if (state.kind == HEAD_KIND_TAGS)
			continue;
		ret = taught_visit_content(teaching->catalog, contents[i], find_other_label, &other,
					   err);
		if (ret < 0)
			return ret;
		if (ret && teaching->on_labelled_photos++ < NAMED_LIMIT)
			log_note("%s has both the labels '%s' and '%s'", item->path, item->label,
				 other.found);
	}
	return 0;
}

/* Each photo and head is done once, since a photo may have very many labels. */
static int remove_others(struct teaching *teaching, const struct label_list *list,
			 const int64_t *contents, struct error *err)
{
	json_t *done = json_object();
	int ret = 0;

	for (size_t i = 0; ret >= 0 && i < list->count; i++) {
		const char *head = teach_head_of(teaching->options, &list->items[i]);
		char key[TEXT_NUMBER_SIZE + HEAD_NAME_SIZE];

		snprintf(key, sizeof(key), "%" PRId64 " %s", contents[i], head);
		if (json_object_get(done, key))
			continue;
		if (json_object_set_new(done, key, json_true()))
			ret = error_memory(err);
		else
			ret = taught_remove(teaching->catalog, contents[i], head, NULL, err);
		teaching->result->counts.removed += MAX(ret, 0);
	}
	json_decref(done);
	return MIN(ret, 0);
}

/* @contents has room for the content of each label. */
static int store_labels(struct teaching *teaching, struct catalog_context *ctx,
			struct label_list *list, int64_t *contents, struct error *err)
{
	const struct teach_options *options = teaching->options;
	int ret = view_open(&teaching->view, ctx->catalog, NULL, NULL, err);

	for (size_t i = 0; !ret && i < list->count; i++) {
		ret = gather_content(ctx, list, &list->items[i], options->remove, &contents[i],
				     err);
		if (!ret && contents[i])
			ret = apply_label(teaching, &list->items[i], contents[i], err);
	}
	if (ret)
		return ret;

	/* Only now are all the labels known that replace a photo's others. */
	return options->replace ? remove_others(teaching, list, contents, err) : 0;
}

/* *@untaught gets a flag for each of the default kinds. */
static int find_untaught_heads(struct operation_call *call, const struct teach_options *options,
			       bool **untaught, struct error *err)
{
	*untaught = pool_calloc(call->pool, options->default_count, sizeof(**untaught));
	if (!*untaught)
		return error_memory(err);
	for (size_t i = 0; i < options->default_count; i++) {
		int ret = head_is_untaught(call->ctx->catalog, options->defaults[i].head, err);

		if (ret < 0)
			return ret;
		(*untaught)[i] = ret;
	}
	return 0;
}

/* The default comes first even if a kind is chosen, so that undoing the choice leads back to it. */
static int set_kind(struct teaching *teaching, const struct default_kind *usual, bool was_untaught,
		    struct memory_pool *pool, struct error *err)
{
	enum head_kind chosen = teaching->options->kind;
	int ret = head_is_untaught(teaching->catalog, usual->head, err);

	if (was_untaught && !ret) {
		if (usual->kind && !usual->inherited && !chosen)
			pool_append_word(pool, &teaching->result->new_heads, usual->head);
		ret = head_set_kind(teaching->catalog, usual->head, usual->kind, 0, err);
	}
	if (ret < 0)
		return ret;
	if (pool->failed)
		return error_memory(err);
	if (!chosen)
		return 0;
	return head_set_kind(teaching->catalog, usual->head, chosen, teaching->batch.time, err);
}

static int teach_batch(struct teaching *teaching, struct operation_call *call,
		       struct label_list *list, struct error *err)
{
	const struct teach_options *options = teaching->options;
	int64_t *contents = pool_calloc(call->pool, list->count, sizeof(*contents));
	bool *untaught;
	int ret;

	if (!contents)
		return error_memory(err);
	ret = find_untaught_heads(call, options, &untaught, err);
	if (ret)
		return ret;
	ret = store_labels(teaching, call->ctx, list, contents, err);
	for (size_t i = 0; !ret && i < options->default_count; i++)
		ret = set_kind(teaching, &options->defaults[i], untaught[i], call->pool, err);
	if (ret || options->remove || options->negative || options->keywords)
		return ret;
	return mention_other_labels(teaching, list, contents, err);
}

int teach_labels(struct operation_call *call, struct label_list *list,
		 const struct teach_options *options, struct teach_result *result,
		 struct error *err)
{
	struct teaching teaching = { .catalog = call->ctx->catalog,
				     .options = options,
				     .batch = options->batch,
				     .result = result };
	int ret;

	*result = (struct teach_result){ 0 };
	ret = batch_begin(teaching.catalog, &teaching.batch, "teach", err);
	if (!ret)
		ret = teach_batch(&teaching, call, list, err);
	ret = batch_end(teaching.catalog, &teaching.batch, ret, err);
	if (!ret && teaching.on_labelled_photos > NAMED_LIMIT)
		log_note("%s labels in all are on photos that have another",
			 text_number(teaching.on_labelled_photos));
	result->counts.refused = list->refused;
	result->batch = teaching.batch.number;
	view_close(&teaching.view);
	spellings_release(&teaching.spellings);
	return ret;
}

void teach_result_add(struct teach_result *total, const struct teach_result *part,
		      struct memory_pool *pool)
{
	struct_add_counts(&teach_counts_type, &total->counts, &part->counts);
	total->batch = MAX(total->batch, part->batch);
	for (size_t i = 0; i < part->new_heads.count; i++)
		pool_append_word(pool, &total->new_heads, part->new_heads.words[i]);
}

static int merge(void *total, const struct merge_input *input, struct error *err)
{
	for (size_t i = 0; i < input->count; i++)
		teach_result_add(total, input->results[i], input->pool);
	return input->pool->failed ? error_memory(err) : 0;
}

static int teach(struct operation_call *call, const void *argument, void *result, struct error *err)
{
	const struct teach_request *request = argument;
	struct label_list list;
	int ret = label_source_gather(call->ctx, &request->labels,
				      request->options.remove ? LABELS_TO_REMOVE : LABELS_TO_TEACH,
				      &list, err);

	if (!ret)
		ret = teach_labels(call, &list, &request->options, result, err);
	label_list_release(&list);
	return ret;
}

static const struct struct_field batch_fields[] = {
	FIELD_INT(struct label_batch, time, 0, INT64_MAX / 2),
	FIELD_INT(struct label_batch, number, 0, INT64_MAX / 2),
	FIELD_TEXT(struct label_batch, author),
};
const struct struct_type batch_type = STRUCT_TYPE(struct label_batch, batch_fields);

static const struct struct_field default_fields[] = {
	FIELD_TEXT(struct default_kind, head, .check = head_check_name),
	FIELD_INT(struct default_kind, kind, HEAD_KIND_UNSET, HEAD_KIND_TAGS),
	FIELD_BOOL(struct default_kind, inherited),
};
static const struct struct_type default_type = STRUCT_TYPE(struct default_kind, default_fields);

static const struct struct_field options_fields[] = {
	FIELD_TEXT(struct teach_options, head, .optional = true, .check = head_check_name),
	FIELD_TEXT(struct teach_options, group, .optional = true),
	FIELD_BOOL(struct teach_options, replace),
	FIELD_BOOL(struct teach_options, negative),
	FIELD_BOOL(struct teach_options, remove),
	FIELD_BOOL(struct teach_options, keywords),
	FIELD_INT(struct teach_options, kind, HEAD_KIND_UNSET, HEAD_KIND_TAGS),
	FIELD_LIST(struct teach_options, defaults, default_count, &default_type),
	FIELD_STRUCT(struct teach_options, batch, &batch_type),
};
const struct struct_type teach_options_type = STRUCT_TYPE(struct teach_options, options_fields);

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct teach_request, labels, &label_source_type),
	FIELD_STRUCT(struct teach_request, options, &teach_options_type),
};
static const struct struct_type request_type = STRUCT_TYPE(struct teach_request, request_fields);

static const struct struct_field counts_fields[] = {
	FIELD_COUNT(struct teach_counts, taught),
	FIELD_COUNT(struct teach_counts, removed),
	FIELD_COUNT(struct teach_counts, unchanged),
	FIELD_COUNT(struct teach_counts, refused),
};
const struct struct_type teach_counts_type = STRUCT_TYPE(struct teach_counts, counts_fields);

static const struct struct_field result_fields[] = {
	FIELD_STRUCT(struct teach_result, counts, &teach_counts_type),
	FIELD_INT(struct teach_result, batch, 0, INT64_MAX),
	FIELD_WORDS(struct teach_result, new_heads, .check = head_check_name),
};
const struct struct_type teach_result_type = STRUCT_TYPE(struct teach_result, result_fields);

const struct operation teach_operation = {
	.name = "teach",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.result = &teach_result_type,
	.run = teach,
	.merge = merge,
};
OPERATION_REGISTER(teach_operation);
