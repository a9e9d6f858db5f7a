// SPDX-License-Identifier: MIT
/* The routes from which a client trains on this agent's own photos. */
#include <stdlib.h>

#include "http/routes.h"
#include "ops/dataset/model_description.h"
#include "ops/dataset/serve_to_pytorch.h"

typedef int context_route(struct request *request, const struct catalog_context *ctx,
			  struct error *err);

static int in_context(struct request *request, context_route *route, struct error *err)
{
	struct node_host *host = request->server_state->agent->host;
	const struct digest *key = &request->query.key;
	struct catalog_context *ctx;
	int ret = host->open_context(host, &ctx, err);

	if (ret)
		return ret;
	if (digest_equal(key, &(struct digest){ 0 }) ||
	    digest_equal(key, &ctx->labeller->backbone.key))
		ret = route(request, ctx, err);
	else
		ret = refuse(request, MHD_HTTP_CONFLICT, err,
			     "the agent has another model or preprocessing by now: %s",
			     ctx->labeller->model->name);
	host->close_context(ctx);
	return ret;
}

/* Takes over @value. */
static int reply_unless(int status, struct request *request, json_t *value, struct error *err)
{
	if (!status)
		return reply_json(request, value, err);
	json_decref(value);
	return status;
}

static int describe_model(struct request *request, const struct catalog_context *ctx,
			  struct error *err)
{
	json_t *description;
	int ret = model_describe(&description, ctx, err);

	return reply_unless(ret, request, description, err);
}

static int list_tensors(struct request *request, const struct catalog_context *ctx,
			struct error *err)
{
	json_t *blocks;
	int ret = model_describe_tensors(&blocks, ctx->labeller->model, err);

	return reply_unless(ret, request, json_pack("{so}", "blocks", blocks), err);
}

static int list_examples(struct request *request, const struct catalog_context *ctx,
			 struct error *err)
{
	const struct query *query = &request->query;
	json_t *page;
	int ret = dataset_list(&page, ctx, query->head, query->cursor, query->limit, err);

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

static int send_batch(struct request *request, const struct catalog_context *ctx, struct error *err)
{
	const struct query *query = &request->query;
	struct batch_request wanted = { .form = query->form, .afresh = query->afresh };
	struct batch batch;
	int ret;

	if (!query->ids)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err,
			      "a batch needs its photos' 'ids'");
	if ((wanted.form == BATCH_ACTIVATIONS) != !!query->after)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err,
			      "'after' and the form 'activations' go together");
	wanted.count = query_list_ids(wanted.ids, query->ids);
	wanted.block = query->after ? model_find_cut(ctx->labeller->model, query->after, err) : 0;
	if (wanted.block < 0)
		return blame_client(request, wanted.block);
	ret = dataset_make_batch(&batch, ctx, &wanted, &request->server_state->agent->host->pool,
				 err);
	if (!ret)
		ret = reply_with_batch(request, &batch, err);
	json_decref(batch.header);
	bytes_release(&batch.data);
	return ret;
}

int route_model(struct request *request, struct error *err)
{
	return in_context(request, describe_model, err);
}

int route_tensors(struct request *request, struct error *err)
{
	return in_context(request, list_tensors, err);
}

int route_examples(struct request *request, struct error *err)
{
	return in_context(request, list_examples, err);
}

int route_batch(struct request *request, struct error *err)
{
	return in_context(request, send_batch, err);
}
