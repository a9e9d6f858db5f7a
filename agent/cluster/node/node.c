// SPDX-License-Identifier: MIT
/* Starting and stopping a node, and handing each call to its service. */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cluster/node/internal.h"
#include "cluster/node/remote_session.h"
#include "cluster/head_update.h"
#include "infer/inference_queue.h"

/* Of a request from a store, which has no cause to send more than a photo. */
#define STORE_REQUEST_LIMIT (1024 * MIB)

struct node_host *node_host(const struct cluster_node *node)
{
	return node->host;
}

struct cluster *node_cluster(const struct cluster_node *node)
{
	return node->cluster;
}

void node_complain(const struct cluster_node *node, int status, const struct error *err,
		   struct error *earlier)
{
	if (status < 0 && !node_stopped(node) && strcmp(err->message, earlier->message) != 0)
		log_warning("%s", err->message);
	*earlier = status < 0 ? *err : (struct error){ "" };
}

int node_borrow_inference_queue(struct cluster_node *node, struct inference_queue **inference_queue,
				struct error *err)
{
	struct node_host *host = node->host;
	int ret = 0;

	pthread_mutex_lock(&node->lock);
	if (!node->inference_queue_context)
		ret = host->open_context(host, &node->inference_queue_context, err);
	if (!ret && !node->inference_queue)
		ret = inference_queue_open(&node->inference_queue,
					   &node->inference_queue_context->labeller->loaded,
					   &host->limits, host->pool.threads, err);
	node->inference_queue_users += !ret;
	*inference_queue = node->inference_queue;
	pthread_mutex_unlock(&node->lock);
	return ret;
}

void node_return_inference_queue(struct cluster_node *node, struct inference_queue *inference_queue)
{
	pthread_mutex_lock(&node->lock);
	node->inference_queue_users -= !!inference_queue;
	if (!node->inference_queue_users && node->inference_queue_context) {
		inference_queue_close(node->inference_queue);
		node->host->close_context(node->inference_queue_context);
		node->inference_queue = NULL;
		node->inference_queue_context = NULL;
	}
	pthread_mutex_unlock(&node->lock);
}

/* It has no callers if there is no such call. */
static struct service_entry find_service(const struct link_state *link_state, const char *kind)
{
	static const struct service_entry question = { "", serve_shard, ROLE_TUNER, ROLE_STORE };
	static const struct service_entry *const tables[] = { training_services, head_services,
							      store_services };
	struct service_entry found = { .operation = operation_find(kind) };

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		for (const struct service_entry *row = tables[i]; row->kind || row->operation;
		     row++)
			if (!strcmp(row->kind ?: row->operation->name, kind))
				found = *row;
	if (found.operation) {
		found.kind = found.operation->name;
		found.callers = found.operation->callers;
		found.answerers = found.operation->answerers;
		found.changes = found.operation->changes;
	}
	return !found.kind && link_state->shard.ctx ? question : found;
}

static int check_call(const struct call *call, const struct service_entry *entry, struct error *err)
{
	const struct identity *caller = link_peer(call->link);
	const char *kind = message_kind(call->request);

	if (cluster_revoked(call->cluster, caller))
		return error_set(err, -EKEYREVOKED, "%s has been removed from the cluster",
				 caller->name);
	if (!entry->callers)
		return error_set(err, -EOPNOTSUPP,
				 "this version of NDPipe does not know the call '%.40s'", kind);
	if (!(caller->role & entry->callers))
		return error_set(err, -EACCES, "%s has the role %s, which may not call '%.40s'",
				 caller->name, role_name(caller->role), kind);
	if (!(call->node->role & entry->answerers))
		return error_set(err, -EOPNOTSUPP, "it runs as a %s, which does not answer '%.40s'",
				 role_name(call->node->role), kind);
	return 0;
}

/*
 * A catalog may have been restored, so it shows no photo until it has been checked against the
 * mirror.
 */
static int catch_up_for(struct call *call, const struct service_entry *entry, struct error *err)
{
	struct cluster_node *node = call->node;
	int ret;

	if (entry->changes)
		return deferred_apply(node, deferred_queue_of(entry->kind), true, err);
	if (entry->answerers != ROLE_STORE || node->mirror.applied)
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

/* A shard keeps the context, and so the model, that it was opened with. */
static int dispatch(struct call *call, struct error *err)
{
	const struct service_entry found =
		find_service(call_link_state(call), message_kind(call->request));
	const struct service_entry *entry = &found;
	struct node_host *host = call->node->host;
	int ret = check_call(call, entry, err);

	if (!ret)
		ret = catch_up_for(call, entry, err);
	if (!ret && call->ctx && entry->changes && !call_link_state(call)->shard.ctx) {
		host->close_context(call->ctx);
		call->ctx = NULL;
	}
	if (!ret && !call->ctx)
		ret = host->open_context(host, &call->ctx, err);
	if (!ret && entry->operation)
		ret = call_serve_operation(call, entry->operation, entry->run, err);
	else if (!ret)
		ret = entry->serve(call, err);

	if (ret == -EACCES || ret == -EKEYREVOKED || ret == ERROR_MALFORMED) {
		log_divert(NULL, NULL);
		log_warning("refused %s: %s", link_peer(call->link)->name, err->message);
	}
	if (!ret && entry->changes && !call_link_state(call)->shard.ctx)
		announce_change(call->node);
	return ret;
}

static void answer_calls(void *context, struct link *link)
{
	struct cluster_node *node = context;
	struct message request = { 0 };
	struct link_state link_state = { { node->host, node, node->cluster, NULL, link,
					   &request } };
	const struct identity *caller = link_peer(link);
	size_t most = caller->role == ROLE_STORE ? STORE_REQUEST_LIMIT : UPDATE_LIMIT;
	struct error err;
	int ret = cluster_admit(node->cluster, caller, &err);

	if (ret)
		log_warning("refused %s: %s", caller->name, err.message);
	while (!ret) {
		ret = link_receive(link, &request, most, &err);
		if (ret == ERROR_MALFORMED)
			log_warning("refused %s: %s", caller->name, err.message);
		ret = ret ?: call_answer(&link_state.call, dispatch, &err);
		message_release(&request);
	}

	node_return_inference_queue(node, link_state.inference_queue);
	if (link_state.shard.ctx)
		shard_release(&link_state.shard);
	if (link_state.call.ctx)
		node->host->close_context(link_state.call.ctx);
}

static int choose_role(struct cluster_node *node, enum role wanted, struct error *err)
{
	const struct credentials *credentials = node->cluster->credentials;
	enum role allowed = credentials->self.role;

	node->role = wanted ?: allowed;
	if (allowed == ROLE_ADMIN || node->role & ~allowed)
		return error_set(err, -EPERM,
				 "the credentials in %s are for the role %s: name the folder that "
				 "'ndpipe cluster add DIR NAME --role %s' writes, DIR/NAME",
				 credentials->folder, role_name(allowed),
				 role_name(wanted ?: ROLE_STORE));
	if (node->role & ROLE_STORE && !node->host->has_library)
		return error_set(err, -EINVAL, "a store needs a library to watch: give --library");
	node->allowed = node->role;
	return 0;
}

/* Members announce their ports, so any will do if the usual one is taken. */
static int listen_for_calls(struct cluster_node *node, const char *address, struct error *err)
{
	const struct credentials *credentials = node->cluster->credentials;
	struct endpoint *endpoint = &node->endpoint;
	int ret = endpoint_parse(endpoint, address ?: "0.0.0.0:0", err);

	if (!ret && !address)
		endpoint_set_port(endpoint, DEFAULT_LINK_PORT);
	ret = ret ?: acceptor_open(&node->acceptor, credentials, endpoint, answer_calls, node, err);
	if (ret == -EADDRINUSE && !address) {
		endpoint_set_port(endpoint, 0);
		ret = acceptor_open(&node->acceptor, credentials, endpoint, answer_calls, node,
				    err);
	}
	if (!ret)
		log_note("%s is a %s, and listens on %s", node_name(node),
			 node->role == ROLE_BOTH ? "store and a tuner" : role_name(node->role),
			 endpoint_text(endpoint));
	return ret;
}

static int start(struct cluster_node *node, const struct node_options *options, struct error *err)
{
	struct catalog_context *ctx = NULL;
	int ret = cluster_open(&node->cluster, &options->cluster, err) ?:
		choose_role(node, options->role, err);

	if (!ret)
		node->cluster->stop = node->host->stop;
	ret = ret ?: node->host->open_context(node->host, &ctx, err);
	ret = ret ?: registry_open(&node->registry, node->cluster, ctx->catalog, err);
	ret = ret ?: heartbeat_update_report(node, ctx, err);
	if (ctx)
		node->host->close_context(ctx);

	ret = ret ?: listen_for_calls(node, options->listen, err);
	ret = ret ?: thread_start(&node->heartbeat, "herald", heartbeat_run, node, err);
	ret = ret ?: thread_start(&node->follower, "follower", follower_run, node, err);
	if (!ret && node->allowed & ROLE_TUNER)
		ret = thread_start(&node->tuner, "tuner", tuner_run, node, err);
	return ret;
}

int node_start(struct cluster_node **node, struct node_host *host,
	       const struct node_options *options, struct error *err)
{
	int ret;

	*node = malloc(sizeof(**node));
	if (!*node)
		return error_memory(err);
	**node = (struct cluster_node){ host,
					.applying = { PTHREAD_MUTEX_INITIALIZER,
						      PTHREAD_MUTEX_INITIALIZER },
					.mirror.lock = PTHREAD_MUTEX_INITIALIZER,
					.following = PTHREAD_MUTEX_INITIALIZER,
					.announcing = PTHREAD_MUTEX_INITIALIZER,
					.lock = PTHREAD_MUTEX_INITIALIZER };
	ret = start(*node, options, err);
	if (ret) {
		node_stop(*node);
		*node = NULL;
	}
	return ret;
}

void node_stop(struct cluster_node *node)
{
	if (!node)
		return;
	node->stopping = true;
	remote_session_interrupt(node);
	if (node->cluster)
		kv_wake(node->cluster->kv);
	acceptor_close(node->acceptor);
	thread_join(&node->tuner);
	thread_join(&node->follower);
	thread_join(&node->heartbeat);

	node_return_inference_queue(node, NULL);
	cluster_close(node->cluster);
	registry_release(&node->registry);
	json_decref(node->fetched);
	json_decref(node->report);
	free(node);
}
