// SPDX-License-Identifier: MIT
/* The routes that train a head, and list its versions. */
#include "base/thread.h"
#include "cluster/job_queue.h"
#include "cluster/leader_call.h"
#include "http/routes.h"
#include "http/routes/json_bodies.h"
#include "http/routes/stores.h"
#include "ingest/trained_heads.h"
#include "ops/train.h"
#include "ops/versions.h"

static int train_here(json_t **described, struct node_host *host, struct train_options *options,
		      struct error *err)
{
	struct relabelling relabelling = { .pool = host->pool };
	struct train_report report = { 0 };
	const struct backbone *backbone;
	struct catalog_context *ctx;
	int ret = host->open_context(host, &ctx, err);

	if (ret)
		return ret;
	backbone = &ctx->labeller->backbone;
	options->pool = host->pool;
	options->ctx = ctx;
	ret = train_head_here(&report, backbone, options, err);
	if (!ret && report.published)
		ret = relabel(ctx, backbone, options->head, &relabelling, err);
	*described = ret ? NULL : train_report_describe(&report);
	train_report_release(&report);
	host->close_context(ctx);
	return ret;
}

/* As "ndpipe train" prints it, with what that says on the side. */
static json_t *describe_outcome(const json_t *report)
{
	json_t *outcome = json_copy(json_object_get(report, "summary"));
	const char *objection = fields_text(report, "objection");

	if (!json_object_update_new(
		    outcome,
		    json_pack("{ss ss? so}", "method", fields_text(report, "method"), "objection",
			      *objection ? objection : NULL, "missing",
			      json_copy(json_object_get(report, "missing")) ?: json_array())))
		return outcome;
	json_decref(outcome);
	return NULL;
}

static int run_training(struct request *request, json_t *object, struct error *err)
{
	struct cluster *cluster = stores_cluster(request);
	struct server_state *server_state = request->server_state;
	struct train_options options;
	json_t *report = NULL;
	int ret, planned = bodies_read_training(&options, object, err);

	if (planned < 0)
		return blame_client(request, planned);
	if (server_state->cluster && !cluster)
		return refuse(
			request, MHD_HTTP_CONFLICT, err,
			"this agent is a store: a cluster is trained through one of its tuners");

	server_state->training = true;
	if (cluster)
		ret = job_run(cluster, job_describe_training(&options, planned), &report, err);
	else
		ret = train_here(&report, server_state->agent->host, &options, err);
	server_state->training = false;

	/* There is too little to learn from as yet, or the leader has its reasons. */
	if (ret == -ENODATA || ret == -EAGAIN || ret == -E2BIG || ret == -EREMOTEIO)
		request->reply.status = MHD_HTTP_CONFLICT;
	if (!ret)
		ret = reply_json(request, describe_outcome(report), err);
	json_decref(report);
	return ret;
}

int route_train(struct request *request, struct error *err)
{
	json_t *object = request->body.size ? NULL : json_object();
	int ret = object ? 0 : request_object(request, &object, err);

	/*
	 * This pool's thread does nothing else, and training is background work whoever asks for
	 * it.
	 */
	thread_yield_to_others();
	if (!ret)
		ret = run_training(request, object, err);
	json_decref(object);
	return ret;
}

int route_versions(struct request *request, struct error *err)
{
	struct node_host *host = request->server_state->agent->host;
	struct cluster *cluster = stores_cluster(request);
	struct catalog_context *ctx = NULL;
	struct memory_pool pool = { 0 };
	struct history history = { 0 };
	struct single_call call = {
		.operation = &history_operation,
		.request = &(struct version_request){ .head = request->query.head },
		.result = &history,
		.pool = &pool,
	};
	int ret = cluster ? 0 : host->open_context(host, &ctx, err);

	if (ret)
		return ret;
	ret = leader_call(cluster, ctx, &call, err);
	if (!ret)
		ret = reply_json(request, json_pack("{so}", "versions", history_describe(&history)),
				 err);
	else if (cluster)
		request->reply.status = MHD_HTTP_SERVICE_UNAVAILABLE;
	if (ctx)
		host->close_context(ctx);
	pool_release(&pool);
	return ret;
}
