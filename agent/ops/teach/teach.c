// SPDX-License-Identifier: MIT
#include "ops/teach/teach.h"

#include <stdlib.h>
#include <strings.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/taught_labels.h"

/* Photos with several labels that are named one by one. */
#define NAMED_LIMIT 5

struct teaching {
	struct catalog *catalog;
	const struct teach_options *options;
	struct teach_result *result;
	struct view view;
	struct stored_head *heads; /* with every label of theirs so far */
	size_t head_count;
	uint64_t on_labelled_photos; /* labels whose photo has another */
};

static const char *head_of(const struct teaching *teaching, const struct label_item *item)
{
	if (teaching->options->head)
		return teaching->options->head;
	return item->head ?: DEFAULT_HEAD;
}

/* Names that search and eval cannot tell apart are one label, spelt as it was first taught. */
static int use_known_spelling(struct teaching *teaching, struct label_item *item, struct error *err)
{
	const char *name = head_of(teaching, item);
	struct stored_head *head = NULL;
	struct class_name *class;
	int ret;

	for (size_t i = 0; i < teaching->head_count; i++)
		if (!strcmp(teaching->heads[i].name, name))
			head = &teaching->heads[i];
	if (!head) {
		head = array_append(teaching->heads, teaching->head_count);
		if (!head)
			return error_memory(err);
		ret = taught_list_labels(teaching->catalog, head, name, err);
		if (ret)
			return ret;
	}

	if (head_find_class(head, item->label) >= 0)
		return 0;
	for (size_t i = 0; i < head->class_count; i++) {
		if (text_same_words(head->classes[i].name, item->label)) {
			item->label = head->classes[i].name;
			return 0;
		}
	}
	class = array_append(head->classes, head->class_count);
	if (class)
		class->name = strdup(item->label);
	return class && class->name ? 0 : error_memory(err);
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
	struct teach_result *result = teaching->result;
	struct taught taught = {
		.content = content,
		.head = head_of(teaching, item),
		.group = item->group ?: options->group,
		.negative = item->negative || options->negative,
		.flagged = item->flagged,
	};
	int ret;

	ret = use_known_spelling(teaching, item, err);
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

/* Two labels on a photo are usual among keywords, but in class folders they are often a slip. */
static int mention_other_labels(struct teaching *teaching, const struct label_list *list,
				const int64_t *contents, struct error *err)
{
	for (size_t i = 0; i < list->count; i++) {
		const struct label_item *item = &list->items[i];
		struct other_label other = { .head = head_of(teaching, item),
					     .label = item->label };
		int ret;

		if (!contents[i] || item->negative)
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
	for (size_t i = 0; options->replace && i < list->count; i++) {
		ret = taught_remove(ctx->catalog, contents[i], head_of(teaching, &list->items[i]),
				    NULL, err);
		if (ret < 0)
			return ret;
		teaching->result->removed += ret;
	}
	if (options->remove || options->negative || options->keywords)
		return 0;
	return mention_other_labels(teaching, list, contents, err);
}

int teach_labels(struct catalog_context *ctx, struct label_list *list,
		 const struct teach_options *options, struct teach_result *result,
		 struct error *err)
{
	struct teaching teaching = { .catalog = ctx->catalog,
				     .options = options,
				     .result = result };
	int64_t *contents = calloc(list->count + 1, sizeof(*contents));
	int ret;

	if (!contents)
		return error_memory(err);
	*result = (struct teach_result){ 0 };
	ret = catalog_begin_write(ctx->catalog, err);
	if (!ret)
		ret = store_labels(&teaching, ctx, list, contents, err);
	ret = catalog_end(ctx->catalog, ret, err);
	if (!ret && teaching.on_labelled_photos > NAMED_LIMIT)
		log_note("%s labels in all are on photos that have another",
			 text_number(teaching.on_labelled_photos));
	result->refused = list->refused;
	view_close(&teaching.view);
	heads_free(teaching.heads, teaching.head_count);
	free(contents);
	return ret;
}

static int teach(struct operation_call *call, const void *argument, void *result, struct error *err)
{
	const struct teach_request *request = argument;
	struct label_list list;
	int ret = label_source_gather(call->ctx, &request->labels,
				      request->options.remove ? LABELS_TO_REMOVE : LABELS_TO_TEACH,
				      &list, err);

	if (!ret)
		ret = teach_labels(call->ctx, &list, &request->options, result, err);
	label_list_release(&list);
	return ret;
}

static const struct struct_field options_fields[] = {
	FIELD_TEXT(struct teach_options, head, .optional = true, .check = head_check_name),
	FIELD_TEXT(struct teach_options, group, .optional = true),
	FIELD_BOOL(struct teach_options, replace),
	FIELD_BOOL(struct teach_options, negative),
	FIELD_BOOL(struct teach_options, remove),
	FIELD_BOOL(struct teach_options, keywords),
};
const struct struct_type teach_options_type = STRUCT_TYPE(struct teach_options, options_fields);

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct teach_request, labels, &label_source_type),
	FIELD_STRUCT(struct teach_request, options, &teach_options_type),
};
static const struct struct_type request_type = STRUCT_TYPE(struct teach_request, request_fields);

static const struct struct_field result_fields[] = {
	FIELD_COUNT(struct teach_result, taught),
	FIELD_COUNT(struct teach_result, removed),
	FIELD_COUNT(struct teach_result, unchanged),
	FIELD_COUNT(struct teach_result, refused),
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
};
OPERATION_REGISTER(teach_operation);
