// SPDX-License-Identifier: MIT
#include "ops/status.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "catalog/copies.h"
#include "model/model.h"
#include "ops/common_types.h"
#include "train/drift.h"

static const struct struct_field head_fields[] = {
	FIELD_TEXT(struct head_status, head, .check = head_check_name),
	FIELD_INT(struct head_status, version, 0, INT_MAX),
	FIELD_INT(struct head_status, latest, 0, INT_MAX),
	FIELD_INT(struct head_status, classes, 0, CLASS_LIMIT),
	FIELD_FLOAT(struct head_status, accuracy, -1, 1),
	FIELD_COUNT(struct head_status, taught),
	FIELD_INT(struct head_status, pending, INT64_MIN, INT64_MAX),
	FIELD_COUNT(struct head_status, flagged),
	FIELD_COUNT(struct head_status, deleted),
	FIELD_COUNT(struct head_status, stale),
	FIELD_TEXT(struct head_status, drift),
	FIELD_FLOAT(struct head_status, shift, -INFINITY, INFINITY),
	FIELD_INT(struct head_status, kind, HEAD_KIND_UNSET, HEAD_KIND_TAGS),
	FIELD_INT(struct head_status, kind_chosen, 0, INT64_MAX),
};
static const struct struct_type head_type = STRUCT_TYPE(struct head_status, head_fields);

static const struct struct_field result_fields[] = {
	FIELD_TEXT(struct status_result, state),
	FIELD_TEXT(struct status_result, model),
	FIELD_TEXT(struct status_result, fit),
	FIELD_COUNT(struct status_result, photos),
	FIELD_COUNT(struct status_result, distinct),
	FIELD_COUNT(struct status_result, stale),
	FIELD_COUNT(struct status_result, skipped),
	FIELD_COUNT(struct status_result, deleted),
	FIELD_COUNT(struct status_result, taught),
	FIELD_COUNT(struct status_result, bytes),
	FIELD_INT(struct status_result, cursor, 0, INT64_MAX),
	FIELD_COUNT(struct status_result, copies),
	FIELD_COUNT(struct status_result, copy_bytes),
	FIELD_BOOL(struct status_result, reads_copies),
	FIELD_INT(struct status_result, format, 0, INT_MAX),
	FIELD_LIST(struct status_result, heads, head_count, &head_type),
};
static const struct struct_type result_type = STRUCT_TYPE(struct status_result, result_fields);

/* Needs a snapshot. */
static int survey_head(struct head_status *status, struct catalog *catalog,
		       const struct backbone *backbone, const struct head_state *state,
		       struct error *err)
{
	static const char *const drifts[] = { "none", "errors", "features", "errors, features" };
	struct head_progress progress;
	struct stored_head head;
	int ret = head_progress_find(&progress, catalog, backbone, state, err);

	if (ret)
		return ret;
	*status = (struct head_status){
		.version = progress.serving.number,
		.latest = progress.latest.number,
		.classes = (int64_t)progress.serving.class_count,
		.accuracy = progress.serving.number ? progress.serving.training.accuracy : -1,
		.taught = progress.counts.taught,
		.pending = progress.pending,
		.flagged = progress.counts.flagged,
		.deleted = progress.counts.deleted,
		.drift = drifts[progress.error_drift + 2 * progress.feature_drift],
		.shift = progress.shift,
		.kind = state->kind,
		.kind_chosen = state->kind_chosen,
	};
	text_copy(status->head, state->head);
	ret = head_find(catalog, &head, backbone->id, state->head, 0, err);
	if (ret > 0)
		ret = predictions_count_missing(catalog, backbone->id, &head, &status->stale, err);
	stored_head_release(&head);
	return ret;
}

static int survey_heads(struct status_result *status, struct operation_call *call,
			const struct backbone *backbone, struct error *err)
{
	struct catalog *catalog = call->ctx->catalog;
	struct head_state *states = NULL;
	int ret = catalog_begin_read(catalog, err);

	if (!ret)
		ret = head_states_list(catalog, &states, &status->head_count, err);
	status->heads = pool_calloc(call->pool, status->head_count, sizeof(*status->heads));
	if (!ret && !status->heads)
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < status->head_count; i++)
		ret = survey_head(&status->heads[i], catalog, backbone, &states[i], err);
	free(states);
	return catalog_end(catalog, ret, err);
}

static int run(struct operation_call *call, const void *request, void *result, struct error *err)
{
	struct catalog *catalog = call->ctx->catalog;
	struct backbone usual = { .model = DEFAULT_MODEL };
	struct status_result *status = result;
	struct catalog_counts counts;
	struct copy_counts copies;
	int64_t covered, stale;
	int ret = catalog_count(catalog, &counts, err);

	if (ret)
		return ret;
	ret = backbone_find_default(catalog, &usual, err);
	if (ret < 0)
		return ret;
	ret = backbone_coverage(catalog, usual.id, &covered, &stale, err);
	if (ret)
		return ret;
	ret = copies_count(catalog, &copies, err);
	if (ret)
		return ret;
	*status = (struct status_result){
		.state = pool_copy_text(call->pool, catalog_folder(catalog)),
		.model = pool_copy_text(call->pool, usual.model),
		.fit = fit_name(usual.fit),
		.photos = counts.photos,
		.distinct = counts.distinct,
		.stale = stale,
		.skipped = counts.failed,
		.deleted = counts.deleted,
		.taught = counts.taught,
		.bytes = counts.bytes,
		.cursor = counts.sequence,
		.copies = copies.copies,
		.copy_bytes = copies.bytes,
		.reads_copies = usual.copies.design.side,
		.format = CATALOG_VERSION,
	};
	if (call->pool->failed)
		return error_memory(err);
	return survey_heads(status, call, &usual, err);
}

/* A store chooses how many heads it names, so they are found by hash. */
static int merge(void *total, const struct merge_input *input, struct error *err)
{
	json_t *places = pool_adopt_json(input->pool, json_object());
	struct status_result *status = total;

	for (size_t i = 0; i < input->count; i++) {
		const struct status_result *part = input->results[i];

		struct_add_counts(&result_type, status, part);
		for (size_t k = 0; k < part->head_count; k++) {
			const struct head_status *head = &part->heads[k];
			json_t *place = json_object_get(places, head->head);
			size_t at = place ? (size_t)json_integer_value(place) : status->head_count;

			if (!place &&
			    (json_object_set_new(places, head->head,
						 json_integer((json_int_t)at)) ||
			     !pool_append(input->pool, status->heads, status->head_count)))
				return error_memory(err);
			text_copy(status->heads[at].head, head->head);
			status->heads[at].version = MAX(status->heads[at].version, head->version);
			if (!status->heads[at].kind ||
			    head->kind_chosen > status->heads[at].kind_chosen) {
				status->heads[at].kind = head->kind;
				status->heads[at].kind_chosen = head->kind_chosen;
			}
			struct_add_counts(&head_type, &status->heads[at], head);
		}
	}
	return 0;
}

const struct operation status_operation = {
	.name = "status",
	.callers = ROLES_ALL,
	.answerers = ROLE_BOTH,
	.is_cached = true,
	.request = &view_request_type,
	.result = &result_type,
	.run = run,
	.merge = merge,
};
OPERATION_REGISTER(status_operation);

json_t *status_to_json(const struct status_result *status)
{
	json_t *object = struct_to_json(&result_type, status);

	for (size_t i = 0; i < status->head_count; i++) {
		json_t *head = json_array_get(json_object_get(object, "heads"), i);
		const char *kind = head_kind_name(status->heads[i].kind);

		if (!status->heads[i].version)
			json_object_set(head, "version", json_null());
		if (!status->heads[i].latest)
			json_object_set(head, "latest", json_null());
		if (status->heads[i].accuracy < 0)
			json_object_set(head, "accuracy", json_null());
		json_object_set_new(head, "kind", kind ? json_string(kind) : json_null());
		json_object_del(head, "kind_chosen");
	}
	return object;
}
