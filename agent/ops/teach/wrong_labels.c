// SPDX-License-Identifier: MIT
#include "ops/teach/wrong_labels.h"

#include <math.h>
#include <stdlib.h>

#include "exchange/rows.h"
#include "ops/common_types.h"

/* Multiplications for comparing examples with every label, which take some seconds. */
#define RIVAL_WORK_LIMIT ((size_t)1 << 33)

struct suspect {
	const struct taught_example *example;
	const struct label_sum *sum; /* NULL if the model lacks its label */
	struct label_verdict verdict;
};

struct judging {
	struct operation_call *call;
	const struct wrong_labels_request *request;
	struct wrong_labels_result *result;
	struct example_list list;
	struct label_judge judge;
	struct suspect *suspects; /* by example */
	struct suspect **ranked; /* those that have a verdict, the worst first */
	size_t ranked_count;
	int64_t loaded; /* the content whose whitened direction the list holds, or 0 */
	const struct suspect *current; /* that is being sent */
	struct error *err;
};

/* Mark or unmark the labels of the suspect's photo, whether it has them or is said not to. */
static void mark_labels(struct judging *judging, const struct suspect *suspect, bool taught)
{
	const struct label_model *model = &judging->request->model;
	const struct suspect *first = suspect, *end = judging->suspects + judging->list.count;
	int64_t content = suspect->example->content;

	while (first > judging->suspects && first[-1].example->content == content)
		first--;
	for (; first < end && first->example->content == content; first++) {
		struct label_sum key = { .label = first->example->label };
		const struct label_sum *sum = bsearch(&key, model->sums, model->sum_count,
						      sizeof(key), label_sum_compare);

		if (sum)
			judging->judge.taught[sum - model->sums] = taught;
	}
}

/* Returns 1, or 0 if there is no verdict. */
static int judge_suspect(struct judging *judging, struct suspect *suspect, bool rivals)
{
	int64_t content = suspect->example->content;
	float *photo = judging->list.direction;

	if (judging->loaded != content) {
		int ret = example_list_load(&judging->list, content, judging->err);

		judging->loaded = ret > 0 ? content : 0;
		if (ret <= 0)
			return ret;
		label_model_whiten(&judging->request->model, photo, 1);
	}
	if (rivals)
		mark_labels(judging, suspect, true);
	suspect->verdict = label_judge_photo(&judging->judge, photo, suspect->sum, rivals);
	if (rivals)
		mark_labels(judging, suspect, false);
	return !!isfinite(suspect->verdict.logit);
}

/* Judge those that are listed in @ranked, and keep the ones that get a verdict. */
static int judge_ranked(struct judging *judging, bool rivals)
{
	size_t kept = 0;

	for (size_t i = 0; i < judging->ranked_count; i++) {
		int ret = judge_suspect(judging, judging->ranked[i], rivals);

		if (ret < 0)
			return ret;
		if (ret)
			judging->ranked[kept++] = judging->ranked[i];
	}
	judging->ranked_count = kept;
	return 0;
}

static int compare_worst(const void *first, const void *second)
{
	const struct suspect *const *a = first, *const *b = second;

	return ORDER((*b)->verdict.logit, (*a)->verdict.logit) ?: ORDER(*a, *b);
}

/* If there are too many to compare with every label, those that fit their own worst are taken. */
static int rank_suspects(struct judging *judging)
{
	const struct label_model *model = &judging->request->model;
	size_t count = judging->list.count;
	size_t most = RIVAL_WORK_LIMIT / (model->sum_count * model->width);
	int ret;

	judging->suspects = pool_calloc(judging->call->pool, count, sizeof(struct suspect));
	judging->ranked = pool_calloc(judging->call->pool, count, sizeof(struct suspect *));
	if (judging->call->pool->failed)
		return error_memory(judging->err);
	for (size_t i = 0; i < count; i++) {
		struct suspect *suspect = &judging->suspects[i];
		struct label_sum key = { .label = judging->list.items[i].label,
					 .negative = judging->list.items[i].negative };

		suspect->example = &judging->list.items[i];
		suspect->sum = bsearch(&key, model->sums, model->sum_count, sizeof(key),
				       label_sum_compare);
		if (suspect->sum)
			judging->ranked[judging->ranked_count++] = suspect;
	}
	if (judging->ranked_count > most) {
		ret = judge_ranked(judging, false);
		if (ret)
			return ret;
		qsort(judging->ranked, judging->ranked_count, sizeof(struct suspect *),
		      compare_worst);
		judging->result->screened = MAX(judging->ranked_count, most) - most;
		judging->ranked_count -= judging->result->screened;
	}
	ret = judge_ranked(judging, true);
	if (!ret)
		qsort(judging->ranked, judging->ranked_count, sizeof(struct suspect *),
		      compare_worst);
	return ret;
}

/* Returns 1 once it is sent. */
static int emit_photo(void *context, const struct photo *photo)
{
	struct judging *judging = context;
	const struct suspect *suspect = judging->current;
	struct wrong_label wrong = { .label = suspect->example->label,
				     .negative = suspect->example->negative,
				     .verdict = suspect->verdict };
	int ret = view_row(&judging->list.view, &wrong.row, photo, judging->request->top,
			   judging->err);

	if (ret)
		return ret;
	wrong.row.matched = true;
	wrong.row.match = 1 / (1 + expf(-wrong.verdict.logit));
	ret = judging->call->emit(judging->call, &wrong, judging->err);
	return ret ?: 1;
}

/* The labels of deleted photos count in the means, but have no row. */
static int emit_suspects(struct judging *judging)
{
	int64_t limit = judging->request->limit, sent = 0;
	size_t next = 0;

	for (; next < judging->ranked_count && (!limit || sent < limit); next++) {
		int ret;

		judging->current = judging->ranked[next];
		ret = photos_visit_holding(judging->list.view.catalog,
					   judging->current->example->content, 1, emit_photo,
					   judging, judging->err);
		if (ret < 0)
			return ret;
		sent += ret;
	}
	judging->result->more = next < judging->ranked_count;
	return 0;
}

static int run(struct operation_call *call, const void *argument, void *answer, struct error *err)
{
	const struct wrong_labels_request *request = argument;
	struct wrong_labels_result *result = answer;
	struct judging judging = { .call = call, .request = request, .result = result, .err = err };
	int ret = example_list_open(&judging.list, call, &request->examples, err);

	if (ret || !judging.list.count)
		goto out;
	if (request->model.width != judging.list.backbone->feature_count) {
		ret = error_malformed(err, "its sums have the wrong number of features");
		goto out;
	}
	ret = label_judge_start(&judging.judge, &request->model, err);
	if (!ret && request->model.sum_count)
		ret = rank_suspects(&judging);
	if (!ret)
		ret = emit_suspects(&judging);
	result->judged = judging.ranked_count;
	result->unjudged = judging.list.count - result->judged - result->screened;
out:
	label_judge_release(&judging.judge);
	return operation_close_view(call, &judging.list.view, ret, err);
}

static int merge(void *answer, const struct merge_input *input, struct error *err)
{
	struct wrong_labels_result *total = answer;

	for (size_t i = 0; i < input->count; i++) {
		const struct wrong_labels_result *part = input->results[i];

		struct_add_counts(wrong_labels_operation.result, total, part);
		total->more |= part->more;
	}
	return 0;
}

/* By the logit, since the chances of the worst all round to 1. */
static int order(const void *request, struct ranked_record a, struct ranked_record b)
{
	const struct wrong_label *first = a.record, *second = b.record;

	return ORDER(second->verdict.logit, first->verdict.logit);
}

json_t *wrong_label_describe(const struct wrong_label *wrong, const char *host)
{
	const char *suggested = wrong->verdict.suggested;
	json_t *object = rows_describe(&wrong->row, host);
	json_t *fields = json_pack("{so sb so}", "label", records_string(wrong->label), "negative",
				   wrong->negative, "suggested",
				   suggested ? records_string(suggested) : json_null());

	if (!json_object_update_new(object, fields))
		return object;
	json_decref(object);
	return NULL;
}

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct wrong_labels_request, examples, &examples_request_type),
	FIELD_INT(struct wrong_labels_request, limit, 0, INT64_MAX),
	FIELD_INT(struct wrong_labels_request, top, 0, CLASS_LIMIT),
	FIELD_BOOL(struct wrong_labels_request, model.exclusive),
	FIELD_INT(struct wrong_labels_request, model.width, 1, LABEL_SUMS_LIMIT),
	FIELD_FLOATS(struct wrong_labels_request, model.axes, model.axes_size),
	FIELD_FLOAT(struct wrong_labels_request, model.gain, 0, INFINITY),
	FIELD_LIST(struct wrong_labels_request, model.sums, model.sum_count, &label_sum_type),
};

static int check_request(const void *value, struct error *err)
{
	const struct label_model *model = &((const struct wrong_labels_request *)value)->model;
	bool sound = model->axes_size && !(model->axes_size % model->width) &&
		model->axes_size / model->width <= 1 + FIT_AXIS_LIMIT;

	for (size_t i = 0; i < model->sum_count; i++)
		sound &= model->sums[i].width == model->width;
	return sound ? 0 : error_set(err, -EINVAL, "its sums and axes differ in length");
}

static const struct struct_type request_type =
	STRUCT_TYPE(struct wrong_labels_request, request_fields, .check = check_request);

static const struct struct_field record_fields[] = {
	FIELD_STRUCT(struct wrong_label, row, &row_type),
	FIELD_TEXT(struct wrong_label, label, .most = LABEL_LENGTH_LIMIT),
	FIELD_BOOL(struct wrong_label, negative),
	FIELD_FLOAT(struct wrong_label, verdict.logit, -INFINITY, INFINITY),
	FIELD_TEXT(struct wrong_label, verdict.suggested, .optional = true,
		   .most = LABEL_LENGTH_LIMIT),
};

static int check_record(const void *value, struct error *err)
{
	const struct wrong_label *wrong = value;

	return wrong->row.photo->path ? 0 : error_set(err, -EINVAL, "a photo has no path");
}

static const struct struct_type record_type =
	STRUCT_TYPE(struct wrong_label, record_fields, .check = check_record);

static const struct struct_field result_fields[] = {
	FIELD_BOOL(struct wrong_labels_result, more),
	FIELD_COUNT(struct wrong_labels_result, judged),
	FIELD_COUNT(struct wrong_labels_result, unjudged),
	FIELD_COUNT(struct wrong_labels_result, screened),
};
static const struct struct_type result_type =
	STRUCT_TYPE(struct wrong_labels_result, result_fields);

const struct operation wrong_labels_operation = {
	.name = "wrong labels",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &request_type,
	.record = &record_type,
	.result = &result_type,
	.run = run,
	.merge = merge,
	.order = order,
};
OPERATION_REGISTER(wrong_labels_operation);
