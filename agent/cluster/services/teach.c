// SPDX-License-Identifier: MIT
/* The services that take labels: finding their photos, teaching them, and evaluations. */
#include "cluster/services/services.h"
#include "ops/evaluation.h"
#include "ops/teach.h"

struct request {
	enum label_item_origin origin;
	struct teach_options options;
	const char *folder;
	struct label_list label_list;
};

static int read_manner(struct request *request, const json_t *fields, struct error *err)
{
	int origin, replace, negative, remove;
	int ret = fields_unpack(fields, err, "{si sb sb sb}", "origin", &origin, "replace",
				&replace, "negative", &negative, "remove", &remove);

	if (ret)
		return ret;
	if (origin < LABEL_ITEMS_LISTED || origin > LABEL_ITEMS_IN_SIDECARS)
		return error_malformed(err, "its lessons have no origin");
	request->origin = origin;
	request->options = (struct teach_options){
		.replace = replace,
		.negative = negative,
		.remove = remove,
		.keywords = origin == LABEL_ITEMS_IN_SIDECARS,
	};
	return 0;
}

/* On failure too, release its labels. */
static int read_request(struct request *request, struct call *call, struct error *err)
{
	struct codec_reader payload = call_payload(call);
	int ret;

	*request = (struct request){ 0 };
	call->ctx->counts = (struct label_counts){ 0 };
	ret = read_manner(request, call->request->fields, err);
	request->options.head = codec_take_head(&payload);
	request->options.group = codec_take_text(&payload);
	request->folder = codec_take_path(&payload);
	request->label_list.source = codec_take_text(&payload) ?: "";
	payload.malformed |= !request->folder && request->origin >= LABEL_ITEMS_IN_FOLDERS;
	while (!ret && codec_more(&payload)) {
		struct label_item label_item;

		codec_take_label_item(&payload, &label_item);
		ret = codec_check(&payload, err) ?:
			label_list_add(&request->label_list, &label_item, err);
	}
	payload.malformed |= !!request->label_list.refused;
	return ret ?: codec_check(&payload, err);
}

static int gather(struct catalog_context *ctx, struct request *request, struct error *err)
{
	switch (request->origin) {
	case LABEL_ITEMS_LISTED:
		return request->options.remove ? 0 : gather_listed(ctx, &request->label_list, err);
	case LABEL_ITEMS_IN_FOLDERS:
		return gather_folders(ctx, &request->label_list, request->folder, NULL, err);
	case LABEL_ITEMS_IN_SIDECARS:
		return gather_sidecars(ctx, &request->label_list, request->folder, err);
	default:
		return 0;
	}
}

typedef int label_item_task(struct call *call, struct request *request, struct error *err);

static int with_label_items(struct call *call, label_item_task *task, struct error *err)
{
	bool evaluation = json_is_true(json_object_get(call->request->fields, "exam"));
	struct request request;
	int ret = read_request(&request, call, err);

	call->ctx->revives =
		evaluation || request.options.remove ? NULL : &(struct revival){ .only = NULL };
	if (!ret)
		ret = gather(call->ctx, &request, err);
	call->ctx->revives = NULL;

	/* Nobody is there to repeat a deferred request, so it waits for its mount. */
	if (!call->link && call->ctx->counts.unreachable && (!ret || ret == ERROR_NOTHING_THERE))
		ret = error_set(err, -EAGAIN, "some of its photos cannot be reached");
	ret = ret ?: task(call, &request, err);
	if (ret == ERROR_NOTHING_THERE && call->link)
		ret = call_return_absent(call, err);
	label_list_release(&request.label_list);
	return ret ?: call_return_counts(call, err);
}

static int locate(struct call *call, struct request *request, struct error *err)
{
	struct parts parts = { call };
	int ret = 0;

	for (size_t i = 0; ret >= 0 && i < request->label_list.count; i++) {
		struct photo photo;

		ret = gather_find(call->ctx, &request->label_list.items[i], request->options.remove,
				  &photo, err);
		if (ret <= FOUND_NOTHING)
			continue;
		codec_put_number(&parts.records, (int64_t)i);
		codec_put_number(&parts.records, ret);
		codec_put_digest(&parts.records, &photo.content.digest);
		ret = parts_advance(&parts, err);
	}
	return parts_end(&parts, ret, err);
}

int serve_locate(struct call *call, struct error *err)
{
	return with_label_items(call, locate, err);
}

static int teach(struct call *call, struct request *request, struct error *err)
{
	const char *head = request->options.head;
	struct teach_counts counts;
	int ret;

	if (head && head_check_name(head, err))
		return ERROR_MALFORMED;
	ret = teach_label_items(call->ctx, &request->label_list, &request->options, &counts, err);
	return ret ?: call_return(call, teach_describe(&counts, request->label_list.refused), err);
}

int serve_teach(struct call *call, struct error *err)
{
	return with_label_items(call, teach, err);
}

static int examine(struct call *call, struct request *request, struct error *err)
{
	struct metrics metrics = { 0 };
	struct evaluation *evaluation;
	int ret =
		evaluation_open(&evaluation, call->ctx, request->options.head ?: DEFAULT_HEAD, err) ?:
		evaluation_run(evaluation, &request->label_list, &metrics, err);

	if (!ret)
		ret = call_return(call,
				  json_pack("{so sI}", "marks", metrics_describe(&metrics),
					    "refused", (json_int_t)request->label_list.refused),
				  err);
	metrics_release(&metrics);
	evaluation_close(evaluation);
	return ret;
}

int serve_evaluation(struct call *call, struct error *err)
{
	return with_label_items(call, examine, err);
}
