// SPDX-License-Identifier: MIT
#include "ops/relabel.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "ingest/trained_heads.h"
#include "ops/common_types.h"
#include "ops/locate_photos.h"

static int relabel_head(struct operation_call *call, const struct relabel_request *request,
			const struct backbone *backbone, const char *head,
			struct label_counts *counts, struct error *err)
{
	struct relabelling done = { .pool = call->host->pool, .progress = request->progress };
	double start = clock_seconds();
	int ret;

	if (request->progress)
		done.pool.context = request->progress_context;
	ret = relabel(call->ctx, backbone, head, &done, err);
	if (ret == ERROR_NEEDS_MODEL && request->load_model) {
		ret = request->load_model(call->ctx, err);
		if (!ret)
			ret = relabel(call->ctx, backbone, head, &done, err);
	}
	if (ret)
		return error_wrap(err, ret,
				  "some photos keep older labels until 'ndpipe relabel' is run");

	counts->photos += done.relabelled + done.damaged + done.unreadable;
	counts->computed += done.computed;
	counts->reused += done.relabelled - MIN(done.computed, done.relabelled);
	counts->skipped += done.damaged + done.unreadable;
	counts->bytes_read += done.bytes_read;
	if (done.relabelled || !call->is_remote)
		log_note("relabelled %s photo%s with the head '%s' in %.1f s",
			 text_number(done.relabelled), text_plural(done.relabelled), head,
			 clock_seconds() - start);
	if (done.damaged)
		log_warning("left out %s with damaged features: run 'ndpipe check'",
			    text_number(done.damaged));
	return 0;
}

static int relabel_all(struct operation_call *call, const void *argument, void *result,
		       struct error *err)
{
	const struct relabel_request *request = argument;
	struct catalog_context *ctx = call->ctx;
	const struct backbone *backbone = request->backbone ?: &ctx->labeller->backbone;
	struct label_counts counts = { 0 };
	struct stored_head *heads;
	bool found = false;
	size_t count;
	int ret = heads_list(ctx->catalog, backbone->id, &heads, &count, err);

	for (size_t i = 0; !ret && i < count; i++) {
		const struct stored_head *head = &heads[i];

		if (!head->serving || (request->head && strcmp(request->head, head->name) != 0))
			continue;
		found |= request->head || !head_is_classifier(head);
		if (!head_is_classifier(head))
			ret = relabel_head(call, request, backbone, head->name, &counts, err);
	}
	heads_free(heads, count);
	if (ret)
		return ret;
	if (!found && request->head)
		return error_set(err, -ENOENT, "%s has no trained head named '%s'", backbone->model,
				 request->head);
	if (!ctx->libraries) {
		if (!found)
			log_note("%s has no trained head, so no label is stale", backbone->model);
		ctx->counts = counts;
		return 0;
	}

	/* A scan counts every photo, so those that were relabelled are not added again. */
	ret = ctx->label(ctx, ctx->libraries, ignore_row, NULL, err);
	ctx->counts.skipped += counts.skipped;
	return ret;
}

static const struct struct_field request_fields[] = {
	FIELD_HEAD(struct relabel_request, head, .optional = true),
	FIELD_BOOL(struct relabel_request, central),
};
static const struct struct_type request_type = STRUCT_TYPE(struct relabel_request, request_fields);

static const struct struct_field result_fields[] = {
	FIELD_COUNT(struct relabel_result, network_bytes),
};
static const struct struct_type result_type = STRUCT_TYPE(struct relabel_result, result_fields);

const struct operation relabel_operation = {
	.name = "relabel",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.result = &result_type,
	.run = relabel_all,
};
OPERATION_REGISTER(relabel_operation);
