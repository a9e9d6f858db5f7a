// SPDX-License-Identifier: MIT
/* Answering another member's calls: find each operation, check who asks, and run it. */
#include "cluster/node/head_calls.h"
#include "cluster/node/internal.h"
#include "ops/relabel.h"
#include "rpc/message.h"

/* Of a request from a store, which has no cause to send more than a photo. */
#define STORE_REQUEST_LIMIT (1024 * MIB)

static int serve_mirror(struct call *call, const void *request, void *result, struct error *err)
{
	return mirror_send(&call->node->mirror, call, err);
}

static const struct service_entry store_services[] = {
	{ .operation = &mirror_operation, .run = serve_mirror },
	{ .operation = &relabel_operation, .run = serve_relabel },
	{ .operation = &compute_operation, .run = serve_compute },
	{ 0 },
};

/* It has no operation if there is no such call. */
static struct service_entry find_service(struct link_state *state, const char *name)
{
	static const struct service_entry *const tables[] = { training_services, head_services,
							      store_services };
	const struct shard_op *op = state->shard.ctx ? shard_find_op(name) : NULL;

	if (op) {
		state->shard_call = shard_operation(op);
		state->shard_call.callers = ROLE_TUNER;
		state->shard_call.answerers = ROLE_STORE;
		return (struct service_entry){ .operation = &state->shard_call,
					       .run = serve_shard };
	}
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		for (const struct service_entry *row = tables[i]; row->operation; row++)
			if (!strcmp(row->operation->name, name))
				return *row;
	return (struct service_entry){ .operation = operation_find(name) };
}

static int check_caller(const struct call *call, const char *name, struct error *err)
{
	const struct identity *caller = link_peer(call->link);

	if (cluster_revoked(call->node->cluster, caller->serial))
		return error_set(err, -EKEYREVOKED, "%s has been removed from the cluster",
				 caller->name);
	if (!call->operation)
		return error_set(err, -EOPNOTSUPP,
				 "this version of NDPipe does not know the call '%s'", name);
	if (!(caller->role & call->operation->callers))
		return error_set(err, -EACCES, "%s has the role %s, which may not call '%s'",
				 caller->name, role_name(caller->role), name);
	if (!(call->node->role & call->operation->answerers))
		return error_set(err, -EOPNOTSUPP, "it runs as a %s, which does not answer '%s'",
				 role_name(call->node->role), name);
	return 0;
}

/*
 * A change comes after those that were deferred. And a catalog may have been restored, so it shows
 * no photo until it has been checked against the mirror.
 */
static int catch_up(struct cluster_node *node, const struct operation *operation, struct error *err)
{
	int ret;

	if (operation->changes)
		return deferred_apply(node, deferred_queue_of(operation->name), true, err);
	if (operation->answerers != ROLE_STORE || node->mirror.applied)
		return 0;
	ret = deferred_apply(node, QUEUE_PHOTOS, false, err);
	return node->mirror.applied ? 0 : ret;
}

/* On a context of its own, since the call's may have the model that it has just replaced. */
static void announce_change(struct cluster_node *node)
{
	struct error ignored;
	struct catalog_context *ctx;

	if (node->host->open_context(node->host, &ctx, &ignored))
		return;
	if (!heartbeat_update_report(node, ctx, &ignored))
		heartbeat_announce(node, &ignored);
	node->host->close_context(ctx);
}

/*
 * A change gets a new context, and so the newest model. A shard keeps the one that it opened with.
 */
static int dispatch(struct link_state *state, const struct message *request, struct bytes *answer,
		    struct error *err)
{
	struct service_entry service = find_service(state, request->kind);
	struct call *call = &state->call;
	int ret;

	call->operation = service.operation;
	ret = check_caller(call, request->kind, err);
	if (ret)
		return ret;
	ret = catch_up(call->node, call->operation, err);
	if (ret)
		return ret;
	if (call->ctx && call->operation->changes && !state->shard.ctx) {
		call->host->close_context(call->ctx);
		call->ctx = NULL;
	}
	if (!call->ctx) {
		ret = call->host->open_context(call->host, &call->ctx, err);
		if (ret)
			return ret;
	}
	ret = call_run(call, service.run, bytes_slice(&request->data), answer, err);

	/* After a failure a shard is in no state to run more. */
	if (ret && service.run == serve_shard)
		shard_release(&state->shard);
	if (!ret && call->operation->changes && !state->shard.ctx)
		announce_change(call->node);
	return ret;
}

/* Returns an error only if the link has failed. */
static int answer_call(struct link_state *state, const struct message *request, struct error *err)
{
	struct link *link = state->call.link;
	struct bytes answer = { 0 };
	int ret;

	log_divert(message_send_remark, link);
	ret = dispatch(state, request, &answer, err);
	log_divert(NULL, NULL);
	if (ret == -EACCES || ret == -EKEYREVOKED || ret == ERROR_MALFORMED)
		log_warning("refused %s: %s", link_peer(link)->name, err->message);
	if (ret)
		ret = message_send_failure(link, ret, err);
	else
		ret = link_send(link, MESSAGE_DONE, bytes_slice(&answer), err);
	bytes_release(&answer);
	return ret;
}

void node_answer_calls(void *context, struct link *link)
{
	struct cluster_node *node = context;
	struct link_state state = {
		.call = { .host = node->host,
			  .node = node,
			  .cluster = node->cluster,
			  .link = link },
	};
	const struct identity *caller = link_peer(link);
	size_t most = caller->role == ROLE_STORE ? STORE_REQUEST_LIMIT : UPDATE_LIMIT;
	struct message request;
	struct error err;
	int ret = cluster_admit(node->cluster, caller, &err);

	if (ret)
		log_warning("refused %s: %s", caller->name, err.message);
	while (!ret) {
		ret = link_receive(link, &request, most, &err);
		if (ret == ERROR_MALFORMED)
			log_warning("refused %s: %s", caller->name, err.message);
		if (!ret)
			ret = answer_call(&state, &request, &err);
		bytes_release(&request.data);
	}

	node_return_inference_queue(node, state.inference_queue);
	if (state.shard.ctx)
		shard_release(&state.shard);
	if (state.call.ctx)
		node->host->close_context(state.call.ctx);
}
