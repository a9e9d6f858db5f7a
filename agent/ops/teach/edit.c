// SPDX-License-Identifier: MIT
#include "ops/teach/edit.h"

#include "catalog/maintenance/maintenance.h"
#include "catalog/teaching/label_edits.h"
#include "catalog/teaching/undo.h"

const char *edit_command(enum edit_action action)
{
	static const char *const commands[] = {
		[EDIT_UNDO] = "teach --undo",	     [EDIT_RENAME] = "labels rename",
		[EDIT_MERGE] = "labels merge",	     [EDIT_REMOVE] = "labels remove",
		[EDIT_REMOVE_HEAD] = "model remove",
	};

	return commands[action];
}

static int apply(struct catalog *catalog, const struct edit_request *request,
		 const struct label_batch *batch, struct edit_result *result, struct error *err)
{
	switch (request->action) {
	case EDIT_UNDO:
		return batch_undo(catalog, batch, request->target, &result->kept, err);
	case EDIT_REMOVE:
		return labels_remove(catalog, request->head, &request->labels, err);
	case EDIT_REMOVE_HEAD:
		return catalog_remove_head(catalog, request->head, &result->versions, err);
	default:
		return labels_merge(catalog, batch, request->head, &request->labels, request->into,
				    err);
	}
}

static int edit(struct operation_call *call, const void *argument, void *answer, struct error *err)
{
	const struct edit_request *request = argument;
	struct catalog *catalog = call->ctx->catalog;
	struct label_batch batch = request->batch;
	struct edit_result *result = answer;
	int ret;

	ret = batch_begin(catalog, &batch, edit_command(request->action), err);
	if (!ret)
		ret = apply(catalog, request, &batch, result, err);
	if (!ret)
		ret = batch_count_changes(catalog, &batch, &result->counts, err);
	if (!ret)
		ret = batch_list_trained_heads(catalog, &batch, &result->trained_heads, call->pool,
					       err);
	ret = batch_end(catalog, &batch, ret, err);
	result->batch = batch.number;
	if (ret || request->action != EDIT_REMOVE_HEAD)
		return ret;
	return catalog_free_head_files(catalog, request->head, err);
}

static int check_request(const void *value, struct error *err)
{
	const struct edit_request *request = value;
	bool merges = request->action == EDIT_RENAME || request->action == EDIT_MERGE;

	if ((request->action != EDIT_UNDO && !request->head) || merges != !!request->into)
		return error_set(err, -EINVAL, "its action does not go with its other fields");
	return 0;
}

static const struct struct_field request_fields[] = {
	FIELD_INT(struct edit_request, action, EDIT_UNDO, EDIT_REMOVE_HEAD),
	FIELD_TEXT(struct edit_request, head, .optional = true, .check = head_check_name),
	FIELD_WORDS(struct edit_request, labels, .most = EDIT_LABELS_LIMIT,
		    .check = taught_check_label),
	FIELD_TEXT(struct edit_request, into, .optional = true, .check = taught_check_label),
	FIELD_INT(struct edit_request, target, 0, INT64_MAX),
	FIELD_STRUCT(struct edit_request, batch, &batch_type),
};
static const struct struct_type request_type =
	STRUCT_TYPE(struct edit_request, request_fields, .check = check_request);

static const struct struct_field result_fields[] = {
	FIELD_COUNT(struct edit_result, counts.taught),
	FIELD_COUNT(struct edit_result, counts.removed),
	FIELD_COUNT(struct edit_result, kept),
	FIELD_INT(struct edit_result, versions, 0, INT_MAX),
	FIELD_INT(struct edit_result, batch, 0, INT64_MAX),
	FIELD_WORDS(struct edit_result, trained_heads, .check = head_check_name),
};
static const struct struct_type result_type = STRUCT_TYPE(struct edit_result, result_fields);

static void add_new_words(struct word_list *total, const struct word_list *part,
			  struct memory_pool *pool)
{
	for (size_t i = 0; i < MIN(part->count, EDIT_LABELS_LIMIT); i++)
		if (!word_list_has(total, part->words[i]))
			pool_append_word(pool, total, part->words[i]);
}

static int merge_results(void *total, const struct merge_input *input, struct error *err)
{
	struct edit_result *result = total;

	for (size_t i = 0; i < input->count; i++) {
		const struct edit_result *part = input->results[i];

		struct_add_counts(&result_type, result, part);
		result->versions = MAX(result->versions, part->versions);
		result->batch = MAX(result->batch, part->batch);
		add_new_words(&result->trained_heads, &part->trained_heads, input->pool);
	}
	return input->pool->failed ? error_memory(err) : 0;
}

const struct operation edit_operation = {
	.name = "edit",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.result = &result_type,
	.run = edit,
	.merge = merge_results,
};
OPERATION_REGISTER(edit_operation);

static int find_names(struct operation_call *call, const struct edit_request *request,
		      struct edit_survey *survey, struct error *err)
{
	struct catalog *catalog = call->ctx->catalog;
	struct head_state state;
	int ret = head_state_find(catalog, &state, request->head, err);

	survey->has_head = state.changes || state.last_version || state.kind;
	if (!ret && request->into)
		ret = label_is_taught(catalog, request->head, request->into, &survey->has_into,
				      err);
	for (size_t i = 0; !ret && i < request->labels.count; i++) {
		bool found;

		ret = label_is_taught(catalog, request->head, request->labels.words[i], &found,
				      err);
		if (found)
			pool_append_word(call->pool, &survey->labels, request->labels.words[i]);
	}
	return call->pool->failed ? error_memory(err) : ret;
}

static int survey(struct operation_call *call, const void *argument, void *result,
		  struct error *err)
{
	const struct edit_request *request = argument;
	int ret = catalog_begin_read(call->ctx->catalog, err);

	if (!ret && request->head)
		ret = find_names(call, request, result, err);
	return catalog_end(call->ctx->catalog, ret, err);
}

static const struct struct_field survey_fields[] = {
	FIELD_BOOL(struct edit_survey, has_head),
	FIELD_BOOL(struct edit_survey, has_into),
	FIELD_WORDS(struct edit_survey, labels, .most = EDIT_LABELS_LIMIT),
};
static const struct struct_type survey_type = STRUCT_TYPE(struct edit_survey, survey_fields);

static int merge_surveys(void *total, const struct merge_input *input, struct error *err)
{
	struct edit_survey *all = total;

	for (size_t i = 0; i < input->count; i++) {
		const struct edit_survey *part = input->results[i];

		all->has_head |= part->has_head;
		all->has_into |= part->has_into;
		add_new_words(&all->labels, &part->labels, input->pool);
	}
	return input->pool->failed ? error_memory(err) : 0;
}

/* It counts as a change, so that a store first applies the requests that it has missed. */
const struct operation edit_survey_operation = {
	.name = "edit survey",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.result = &survey_type,
	.run = survey,
	.merge = merge_surveys,
};
OPERATION_REGISTER(edit_survey_operation);
