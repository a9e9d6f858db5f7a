// SPDX-License-Identifier: MIT
#include "ops/versions.h"

#include "base/log.h"
#include "exchange/records.h"
#include "ingest/trained_heads.h"
#include "ops/common_types.h"
#include "ops/scores.h"
#include "train/head_version.h"

static const struct struct_field request_fields[] = {
	FIELD_TEXT(struct version_request, head, .optional = true),
	FIELD_INT(struct version_request, version, 0, INT32_MAX),
};
const struct struct_type version_request_type = STRUCT_TYPE(struct version_request, request_fields);

/* The rest says which state of a catalog it was trained from, and is each host's own. */
static const struct struct_field training_fields[] = {
	FIELD_RAW(struct training, time),
	FIELD_TEXT(struct training, method),
	FIELD_TEXT(struct training, split),
	FIELD_RAW(struct training, seed),
	FIELD_COUNT(struct training, examples),
	FIELD_COUNT(struct training, held_out),
	FIELD_FLOAT(struct training, accuracy, -1, 1),
	FIELD_FLOAT(struct training, recall, -1, 1),
	FIELD_TEXT(struct training, note),
};
const struct struct_type training_type = STRUCT_TYPE(struct training, training_fields);

static const struct struct_field version_fields[] = {
	FIELD_HEAD(struct version, head),
	FIELD_INT(struct version, number, 0, INT32_MAX),
	FIELD_COUNT(struct version, class_count),
	FIELD_BOOL(struct version, serving),
	FIELD_BOOL(struct version, published),
	FIELD_BOOL(struct version, tainted),
	FIELD_STRUCT(struct version, training, &training_type),
};
static const struct struct_type version_type = STRUCT_TYPE(struct version, version_fields);

static const struct struct_field history_fields[] = {
	FIELD_TEXT(struct history, model),
	FIELD_LIST(struct history, versions, count, &version_type),
};
static const struct struct_type history_type = STRUCT_TYPE(struct history, history_fields);

static int list_versions(struct operation_call *call, const void *request, void *result,
			 struct error *err)
{
	const struct version_request *in = request;
	const struct backbone *backbone = version_backbone(in, call->ctx);
	struct history *history = result;
	int ret = versions_list(call->ctx->catalog, backbone->id, in->head, &history->versions,
				&history->count, err);

	if (history->versions)
		pool_adopt(call->pool, history->versions);
	history->model = pool_copy_text(call->pool, backbone->model);
	return call->pool->failed ? error_memory(err) : ret;
}

const struct operation history_operation = {
	.name = "model history",
	.callers = ROLE_BOTH | ROLE_ADMIN,
	.answerers = ROLE_TUNER,
	.request = &version_request_type,
	.result = &history_type,
	.run = list_versions,
};
OPERATION_REGISTER(history_operation);

static json_t *describe_version(const struct version *version)
{
	const struct training *training = &version->training;

	return json_pack("{ss si sb sb so so sI sI sI so so so so}", "head", version->head,
			 "version", version->number, "serving", version->serving, "published",
			 version->published, "trained", time_to_json(training->time), "method",
			 records_string(training->method), "seed", (json_int_t)training->seed,
			 "classes", (json_int_t)version->class_count, "examples",
			 (json_int_t)training->examples, "accuracy",
			 scores_share(training->accuracy), "mean_recall",
			 scores_share(training->recall), "note", records_string(training->note),
			 "split", records_string(*training->split ? training->split : "head"));
}

json_t *history_describe(const struct history *history)
{
	json_t *list = json_array();

	for (size_t i = 0; i < history->count; i++)
		append_json(&list, describe_version(&history->versions[i]));
	return list;
}

/*
 * The weights are loaded first, so that a version whose weights are gone or damaged never serves.
 */
int version_let_serve(struct catalog *catalog, const struct backbone *backbone, const char *head,
		      int version, struct error *err)
{
	struct trained_head trained = { 0 };
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = trained_load(&trained, catalog, backbone, head, version, err);
	if (ret > 0)
		ret = head_publish(catalog, &trained.stored, err);
	else if (!ret)
		ret = error_no_version(err, head);
	trained_release(&trained);
	ret = catalog_end(catalog, ret, err);
	if (!ret)
		log_note("version %d of the head '%s' now serves", version, head);
	return ret;
}
