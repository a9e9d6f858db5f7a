// SPDX-License-Identifier: MIT
/* Starting and stopping a node. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cluster/node/internal.h"
#include "cluster/node/remote_session.h"
#include "infer/inference_queue.h"

struct cluster *node_cluster(const struct cluster_node *node)
{
	return node->cluster;
}

void node_complain(const struct cluster_node *node, int status, const struct error *err,
		   struct error *earlier)
{
	if (status < 0 && !node_stopped(node) && strcmp(err->message, earlier->message) != 0)
		log_warning("%s", err->message);
	*earlier = status < 0 ? *err : (struct error){ .message = "" };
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
	if (!ret)
		ret = acceptor_open(&node->acceptor, credentials, endpoint, node_answer_calls, node,
				    err);
	if (ret == -EADDRINUSE && !address) {
		endpoint_set_port(endpoint, 0);
		ret = acceptor_open(&node->acceptor, credentials, endpoint, node_answer_calls, node,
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
	int ret = cluster_open(&node->cluster, &options->cluster, err);

	if (!ret)
		ret = choose_role(node, options->role, err);
	if (!ret)
		node->cluster->stop = node->host->stop;
	if (!ret)
		ret = node->host->open_context(node->host, &ctx, err);
	if (!ret)
		ret = registry_open(&node->registry, node->cluster, ctx->catalog, err);
	if (!ret)
		ret = heartbeat_update_report(node, ctx, err);
	if (ctx)
		node->host->close_context(ctx);

	if (!ret)
		ret = listen_for_calls(node, options->listen, err);
	if (!ret)
		ret = thread_start(&node->heartbeat, "heartbeat", heartbeat_run, node, err);
	if (!ret)
		ret = thread_start(&node->follower, "follower", follower_run, node, err);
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
	**node = (struct cluster_node){ .host = host,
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
