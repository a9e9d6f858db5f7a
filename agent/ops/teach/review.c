// SPDX-License-Identifier: MIT
#include "ops/teach/review.h"

#include "ops/common_types.h"

/* Of each head, in a row. */
#define ROW_LABELS 5

/* Each has its digest, so that it is taught even while its file cannot be reached. */
static int list_labels(struct operation_call *call, const struct review_request *request,
		       struct label_list *list, struct review_result *result, struct error *err)
{
	for (size_t i = 0; i < request->count; i++) {
		char path[PATH_MAX];
		struct label_item item = { .path = path, .label = request->label };
		struct refusal *refusal;
		struct photo photo;
		int ret = photo_find_shown(&photo, path, call->ctx->catalog, &request->photos[i],
					   err);

		if (!ret) {
			item.digest = photo.content.digest;
			ret = label_list_add(list, &item, err);
		} else if (ret == ERROR_NO_SUCH_PHOTO) {
			refusal = pool_append(call->pool, result->refusals, result->refusal_count);
			if (refusal)
				*refusal = (struct refusal){ .id = request->photos[i].id,
							     .reason = pool_copy_text(
								     call->pool, err->message) };
			ret = call->pool->failed ? error_memory(err) : 0;
		}
		if (ret)
			return ret;
	}
	return 0;
}

static int send_rows(struct operation_call *call, const struct review_request *request,
		     struct error *err)
{
	struct view view;
	int ret = operation_open_view(call, &view, &(struct view_request){ 0 }, err);

	for (size_t i = 0; !ret && i < request->count; i++) {
		ret = photo_emit_row(call, &view, &request->photos[i], ROW_LABELS, err);
		if (ret == ERROR_NO_SUCH_PHOTO)
			ret = 0;
	}
	return operation_close_view(call, &view, ret, err);
}

static int review(struct operation_call *call, const void *argument, void *answer,
		  struct error *err)
{
	const struct review_request *request = argument;
	struct label_list list = { .source = "a request" };
	struct review_result *result = answer;
	int ret;

	ret = list_labels(call, request, &list, result, err);
	if (ret)
		goto out;
	ret = teach_labels(call, &list, &request->options, &result->taught, err);
	if (ret)
		goto out;
	result->taught.counts.refused += result->refusal_count;
	ret = send_rows(call, request, err);
out:
	label_list_release(&list);
	return ret;
}

static int merge(void *total, const struct merge_input *input, struct error *err)
{
	struct review_result *result = total;

	for (size_t i = 0; i < input->count; i++) {
		const struct review_result *part = input->results[i];

		teach_result_add(&result->taught, &part->taught, input->pool);
	}
	return input->pool->failed ? error_memory(err) : 0;
}

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct review_request, options, &teach_options_type),
	FIELD_TEXT(struct review_request, label),
	FIELD_LIST(struct review_request, photos, count, &photo_id_type),
};
static const struct struct_type request_type = STRUCT_TYPE(struct review_request, request_fields);

static const struct struct_field refusal_fields[] = {
	FIELD_INT(struct refusal, id, 1, INT64_MAX),
	FIELD_TEXT(struct refusal, reason),
};
static const struct struct_type refusal_type = STRUCT_TYPE(struct refusal, refusal_fields);

static const struct struct_field result_fields[] = {
	FIELD_STRUCT(struct review_result, taught, &teach_result_type),
	FIELD_LIST(struct review_result, refusals, refusal_count, &refusal_type),
};
static const struct struct_type result_type = STRUCT_TYPE(struct review_result, result_fields);

const struct operation review_operation = {
	.name = "review",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.record = &row_type,
	.result = &result_type,
	.run = review,
	.merge = merge,
	.order = order_by_place,
};
OPERATION_REGISTER(review_operation);
