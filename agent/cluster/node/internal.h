/* SPDX-License-Identifier: MIT */
/* The inside of a node, and what its parts ask of each other. For agent/cluster/ alone. */
#pragma once

#include "base/thread.h"
#include "cluster/version_registry.h"
#include "cluster/forgotten_mirror.h"
#include "cluster/deferred_requests.h"
#include "cluster/node/node.h"
#include "train/shard_table.h"

struct cluster_node {
	struct node_host *host;
	struct cluster *cluster;
	_Atomic enum role role;
	enum role allowed; /* by its certificate and its settings; the module may narrow it */
	struct endpoint endpoint;
	struct acceptor *acceptor;
	struct version_registry registry;
	struct thread heartbeat, follower, tuner;
	atomic_bool stopping, has_lease;
	_Atomic int64_t epoch; /* while it leads, else 0 */

	pthread_mutex_t applying[QUEUE_COUNT]; /* held while deferred requests are applied */
	struct mirror mirror;

	/* Held while the catalog follows the version registry. It guards these three. */
	pthread_mutex_t following;
	int64_t generation; /* of the heads, when all photos last had their labels */
	json_t *fetched; /* the version registry whose versions a tuner last tried to get */
	uint64_t relabelled; /* since a leader last asked */

	pthread_mutex_t announcing; /* held from the making of a report until it is kept */

	pthread_mutex_t lock; /* guards the rest */
	json_t *report;
	struct error obstacles[QUEUE_COUNT]; /* why a queue's oldest order waits, or empty */
	struct remote_session *remote_session; /* that the tuner's thread is running, or NULL */
	struct inference_queue *inference_queue;
	struct catalog_context *inference_queue_context;
	int inference_queue_users;
};

/* What lasts from one call to the next on a link. */
struct link_state {
	struct cluster_node *node;
	struct link *link;
	struct catalog_context *ctx; /* or NULL */
	struct shard shard; /* open if it has a context */
	struct inference_queue *inference_queue; /* or NULL */

	struct call call; /* the present one */
	struct operation shard_call; /* what the call's operation is while a shard's runs */
};

/* For the operations in the table of dispatch.c, which only a node runs. */
static inline struct link_state *call_link_state(struct operation_call *call)
{
	return container_of(call, struct link_state, call.here);
}

static inline const char *node_name(const struct cluster_node *node)
{
	return node->cluster->credentials->self.name;
}

static inline double node_lease(const struct cluster_node *node)
{
	return node->cluster->credentials->lease_seconds;
}

static inline bool node_stopped(const struct cluster_node *node)
{
	return node->stopping || *node->host->stop;
}

static inline const struct backbone *context_backbone(const struct catalog_context *ctx)
{
	return &ctx->labeller->backbone;
}

/* Log @err unless that was the last to be logged through @earlier. A @status of 0 clears it. */
void node_complain(const struct cluster_node *node, int status, const struct error *err,
		   struct error *earlier);

/* One inference queue serves all who send photos, for as long as any does. */
int node_borrow_inference_queue(struct cluster_node *node, struct inference_queue **inference_queue,
				struct error *err);
void node_return_inference_queue(struct cluster_node *node,
				 struct inference_queue *inference_queue);

/* dispatch.c: answering the calls on one link. The context is the node. */
link_handler node_answer_calls;

/* heartbeat.c: the node's presence, and its lease. */
void *heartbeat_run(void *node);
int heartbeat_update_report(struct cluster_node *node, struct catalog_context *ctx,
			    struct error *err);
int heartbeat_announce(struct cluster_node *node, struct error *err);

/* Take the lease or renew it. Returns whether this node has it. */
int heartbeat_hold_lease(struct cluster_node *node, struct error *err);

/* How each head's taught labels stand here, by name. No transaction may be open. */
int heartbeat_describe_head_states(json_t **head_states, struct catalog_context *ctx,
				   struct error *err);

/* follower.c: catching up. */
void *follower_run(void *node);

/*
 * Apply and erase this member's deferred requests in @queue, oldest first. One that can never apply
 * is logged and dropped. So is a change of model that fails while a newer one follows it, in the
 * queue or as a call, which @followed says. One to forget stays, applied, until the store's mirror
 * is saved. An error means that a request is kept, with those after it.
 */
int deferred_apply(struct cluster_node *node, enum deferred_queue queue, bool followed,
		   struct error *err);

/* Fetch the versions that the version registry names, let them serve, and relabel. */
int follower_follow_heads(struct cluster_node *node, struct catalog_context *ctx,
			  struct error *err);

/*
 * tainted_versions.c: telling every member which versions learned from photos that a store has
 * forgotten.
 */

/* Add "tainted", the numbers of the newest such versions here, to the @head_state of @head. */
int taint_describe(json_t *head_state, struct catalog_context *ctx, const char *head,
		   struct error *err);

/* For the leader: mark in the version registry those that @members announce. */
int taint_gather(struct cluster_node *node, struct catalog_context *ctx,
		 const struct member *members, size_t count, struct error *err);

/* Mark in the catalog those that the @registry has marked. */
int taint_follow(struct catalog_context *ctx, const json_t *registry, struct error *err);

/* tuner.c: jobs, and training unasked. */
void *tuner_run(void *node);

/* What a node runs in place of these operations' own run(). */
service_function serve_shard, serve_plan, serve_history, serve_relabel;

/* Fails with the reason unless this context's backbone is the one that @fields name. */
int check_backbone(const struct catalog_context *ctx, const json_t *fields, struct error *err);
int check_backbone_key(const struct catalog_context *ctx, const char *model, const char *key,
		       struct error *err);
