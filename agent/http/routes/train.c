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

static int train_here(json_t **described, struct request *request, struct train_options *options,
		      struct error *err)
{
	struct relabelling relabelling = { .pool = request->server_state->agent->host->pool };
	struct train_report report = { 0 };
	const struct backbone *backbone;
	int ret = request_open_catalog(request, err);

	if (ret)
		return ret;
	backbone = &request->ctx->labeller->backbone;
	options->pool = relabelling.pool;
	options->ctx = request->ctx;
	ret = train_head_here(&report, backbone, options, err);
	if (!ret && report.published)
		ret = relabel(request->ctx, backbone, options->head, &relabelling, err);
	*described = ret ? NULL : train_report_describe(&report);
	train_report_release(&report);
	return ret;
}

/* As "ndpipe train" prints it, with what that says on the side. */
static json_t *describe_outcome(const json_t *report)
{
	const char *objection = fields_text(report, "objection");
	json_t *more = json_pack("{ss ss? so}", "method", fields_text(report, "method"),
				 "objection", *objection ? objection : NULL, "missing",
				 json_copy(json_object_get(report, "missing")) ?: json_array());

	return object_join(json_copy(json_object_get(report, "summary")), more);
}

int route_train(struct request *request, struct error *err)
{
	struct cluster *cluster = stores_cluster(request);
	struct server_state *server_state = request->server_state;
	json_t *object = NULL, *report = NULL;
	struct train_options options;
	int planned, ret = request->body.size ? request_object(request, &object, err) : 0;

	if (ret)
		return ret;
	planned = bodies_read_training(&options, object, err);
	if (planned < 0)
		return blame_client(request, planned);
	if (server_state->cluster && !cluster)
		return refuse(
			request, MHD_HTTP_CONFLICT, err,
			"this agent is a store: a cluster is trained through one of its tuners");

	/* This pool's thread does nothing else, and training is background work whoever asks. */
	thread_yield_to_others();
	server_state->training = true;
	if (cluster)
		ret = job_run(cluster, job_describe_training(&options, planned), &report, err);
	else
		ret = train_here(&report, request, &options, err);
	server_state->training = false;

	/* There is too little to learn from as yet, or the leader has its reasons. */
	if (ret == -ENODATA || ret == -EAGAIN || ret == -E2BIG || ret == -EREMOTEIO)
		request->reply.status = MHD_HTTP_CONFLICT;
	if (!ret)
		ret = reply_json(request, describe_outcome(report), err);
	json_decref(report);
	return ret;
}

int route_versions(struct request *request, struct error *err)
{
	struct cluster *cluster = stores_cluster(request);
	struct history history = { 0 };
	struct single_call call = {
		.operation = &history_operation,
		.request = &(struct version_request){ .head = request->query.head },
		.result = &history,
		.pool = &request->memory,
	};
	int ret = cluster ? 0 : request_open_catalog(request, err);

	if (!ret)
		ret = leader_call(cluster, request->ctx, &call, err);
	if (ret && cluster)
		request->reply.status = MHD_HTTP_SERVICE_UNAVAILABLE;
	if (ret)
		return ret;
	return reply_json(request, json_pack("{so}", "versions", history_describe(&history)), err);
}
