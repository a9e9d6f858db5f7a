// SPDX-License-Identifier: MIT
/* Answering another member's calls: find each operation, check who asks, and run it. */
#include "cluster/node/head_calls.h"
#include "cluster/node/internal.h"
#include "ops/plan.h"
#include "ops/relabel.h"
#include "ops/versions.h"

/* Of a request from a store, which has no cause to send more than a photo. */
#define STORE_REQUEST_LIMIT (1024 * MIB)

static int serve_mirror(struct operation_call *call, const void *request, void *result,
			struct error *err)
{
	struct cluster_node *node = call_link_state(call)->node;

	return mirror_send(&node->mirror, node->cluster, call, err);
}

/* The operations that need the node. Any other that operation_find() has is answered as it is. */
static const struct service {
	const struct operation *operation;
	service_function *run; /* in place of the operation's own, or NULL */
} services[] = {
	{ .operation = &open_operation },
	{ .operation = &offer_operation },
	{ .operation = &settle_operation },
	{ .operation = &registry_operation },
	{ .operation = &update_operation },
	{ .operation = &compute_operation },
	{ .operation = &plan_operation, .run = serve_plan },
	{ .operation = &history_operation, .run = serve_history },
	{ .operation = &relabel_operation, .run = serve_relabel },
	{ .operation = &mirror_operation, .run = serve_mirror },
};

/* It has no operation if there is no such call. */
static struct service find_service(struct link_state *state, const char *name)
{
	const struct shard_op *op = state->shard.ctx ? shard_find_op(name) : NULL;

	if (op) {
		state->shard_call = shard_operation(op);
		return (struct service){ .operation = &state->shard_call, .run = serve_shard };
	}
	for (size_t i = 0; i < ARRAY_SIZE(services); i++)
		if (!strcmp(services[i].operation->name, name))
			return services[i];
	return (struct service){ .operation = operation_find(name) };
}

static int check_caller(const struct link_state *state, const char *name, struct error *err)
{
	const struct operation *operation = state->call.operation;
	const struct identity *caller = link_peer(state->link);

	if (cluster_revoked(state->node->cluster, caller->serial))
		return error_set(err, -EKEYREVOKED, "%s has been removed from the cluster",
				 caller->name);
	if (!operation)
		return error_set(err, -EOPNOTSUPP,
				 "this version of NDPipe does not know the call '%s'", name);
	if (!(caller->role & operation->callers))
		return error_set(err, -EACCES, "%s has the role %s, which may not call '%s'",
				 caller->name, role_name(caller->role), name);
	if (!(state->node->role & operation->answerers))
		return error_set(err, -EOPNOTSUPP, "it runs as a %s, which does not answer '%s'",
				 role_name(state->node->role), name);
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
static int dispatch(struct link_state *state, const struct message *request, struct error *err)
{
	struct service service = find_service(state, request->kind);
	struct node_host *host = state->node->host;
	int ret;

	state->call = (struct call){ .link = state->link, .operation = service.operation };
	ret = check_caller(state, request->kind, err);
	if (ret)
		return ret;
	ret = catch_up(state->node, service.operation, err);
	if (ret)
		return ret;
	if (state->ctx && service.operation->changes && !state->shard.ctx) {
		host->close_context(state->ctx);
		state->ctx = NULL;
	}
	if (!state->ctx) {
		ret = host->open_context(host, &state->ctx, err);
		if (ret)
			return ret;
	}
	state->call.here = (struct operation_call){ .host = host, .ctx = state->ctx };
	ret = call_run(&state->call, service.run, bytes_slice(&request->data), err);

	/* After a failure a shard is in no state to run more. */
	if (ret && service.run == serve_shard)
		shard_release(&state->shard);
	if (!ret && service.operation->changes && !state->shard.ctx)
		announce_change(state->node);
	return ret;
}

/* Returns an error only if the link has failed. */
static int answer_call(struct link_state *state, const struct message *request, struct error *err)
{
	int ret;

	log_divert(call_send_remark, state->link);
	ret = dispatch(state, request, err);
	log_divert(NULL, NULL);
	if (ret == -EACCES || ret == -EKEYREVOKED || ret == ERROR_MALFORMED)
		log_warning("refused %s: %s", link_peer(state->link)->name, err->message);
	return call_end(&state->call, ret, err);
}

void node_answer_calls(void *context, struct link *link)
{
	struct cluster_node *node = context;
	struct link_state state = { .node = node, .link = link };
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
	if (state.ctx)
		node->host->close_context(state.ctx);
}
