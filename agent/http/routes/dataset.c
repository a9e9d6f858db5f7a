// SPDX-License-Identifier: MIT
/* The routes from which a client trains on this agent's own photos. */
#include <stdlib.h>

#include "http/routes.h"
#include "ops/common_types.h"
#include "ops/dataset/model_description.h"
#include "ops/dataset/serve_to_pytorch.h"

/* Open the catalog, and check that the model is the one that the client knows, if it names one. */
static int open_model(struct request *request, struct error *err)
{
	const struct digest *key = &request->query.key;
	int ret = request_open_catalog(request, err);

	if (ret || digest_is_zero(key) || digest_equal(key, &request->ctx->labeller->backbone.key))
		return ret;
	return refuse(request, MHD_HTTP_CONFLICT, err,
		      "the agent has another model or preprocessing by now: %s",
		      request->ctx->labeller->model->name);
}

/* Takes over @value. */
static int reply_unless(int status, struct request *request, json_t *value, struct error *err)
{
	if (!status)
		return reply_json(request, value, err);
	json_decref(value);
	return status;
}

int route_model(struct request *request, struct error *err)
{
	json_t *description = NULL;
	int ret = open_model(request, err);

	if (!ret)
		ret = model_describe(&description, request->ctx, err);
	return reply_unless(ret, request, description, err);
}

int route_tensors(struct request *request, struct error *err)
{
	json_t *blocks = NULL;
	int ret = open_model(request, err);

	if (!ret)
		ret = model_describe_tensors(&blocks, request->ctx->labeller->model, err);
	return reply_unless(ret, request, json_pack("{so}", "blocks", blocks), err);
}

int route_examples(struct request *request, struct error *err)
{
	const struct query *query = &request->query;
	json_t *page = NULL;
	int ret = open_model(request, err);

	if (!ret)
		ret = dataset_list(&page, request->ctx, query->head, query->cursor, query->limit,
				   err);
	return reply_unless(ret, request, page, err);
}

/* The length of the header, in 64 bits, then the header in JSON, and then the data. */
static int reply_with_batch(struct request *request, const struct batch *batch, struct error *err)
{
	char *header = json_dumps(batch->header, JSON_COMPACT | JSON_ENSURE_ASCII);
	uint64_t length = header ? strlen(header) : 0;
	struct bytes *body = &request->reply.body;
	int ret = reply_bytes(request, "application/octet-stream", &length, sizeof(length), err);

	bytes_add(body, header, length);
	bytes_add(body, batch->data.data, batch->data.size);
	free(header);
	if (!ret && (!length || body->failed))
		ret = error_memory(err);
	return ret;
}

int route_batch(struct request *request, struct error *err)
{
	const struct query *query = &request->query;
	struct batch_request wanted = { .form = query->form, .afresh = query->afresh };
	struct batch batch;
	int ret = open_model(request, err);

	if (ret)
		return ret;
	if (!query->ids)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err,
			      "a batch needs its photos' 'ids'");
	if ((wanted.form == BATCH_ACTIVATIONS) != !!query->after)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err,
			      "'after' and the form 'activations' go together");
	wanted.count = query_list_ids(wanted.ids, query->ids);
	if (query->after)
		wanted.block = model_find_cut(request->ctx->labeller->model, query->after, err);
	if (wanted.block < 0)
		return blame_client(request, wanted.block);
	ret = dataset_make_batch(&batch, request->ctx, &wanted,
				 &request->server_state->agent->host->pool, err);
	if (!ret)
		ret = reply_with_batch(request, &batch, err);
	json_decref(batch.header);
	bytes_release(&batch.data);
	return ret;
}
