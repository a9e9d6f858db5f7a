/* SPDX-License-Identifier: MIT */
/*
 * The agent as a member of a cluster: it announces itself, answers calls, follows the version registry and the
 * deferred requests that were left for it, and as a tuner competes for the lease. All of that is on threads of its own.
 */
#pragma once

#include <stdatomic.h>

#include "base/thread_pool.h"
#include "cluster/call.h"
#include "ops/query_cache.h"

/* What the agent lends its node and its HTTP server. Any threads may call these. */
struct node_host {
	/* A connection to the catalog, with the model that is in use. */
	int (*open_context)(struct node_host *host, struct catalog_context **ctx,
			    struct error *err);
	void (*close_context)(struct catalog_context *ctx);

	/* Take up the catalog's default model now, if that has changed. */
	int (*follow_model)(struct node_host *host, struct error *err);

	/* Have the status say that @head is not trained because of @cause. With NULL, none waits. */
	void (*note_wait)(struct node_host *host, const char *head, const struct error *cause);

	struct thread_pool pool;
	const atomic_bool *stop;
	struct decode_settings limits;
	size_t file_size_limit;
	int64_t retrain_after; /* changes to a head's taught labels; 0 for never */
	const _Atomic double *seconds_per_photo; /* as the backbone has lately run, or 0 */
	const _Atomic uint64_t *work; /* grows with each photo read and each piece computed */
	bool has_library;
	struct query_cache *query_cache;
};

struct node_options {
	struct cluster_options cluster;
	enum role role; /* or 0 for all that its certificate allows */
	const char *listen; /* ADDRESS:PORT, or NULL */
};

int node_start(struct cluster_node **node, struct node_host *host,
	       const struct node_options *options, struct error *err);

/* After the host's stop is set. @node may be NULL. */
void node_stop(struct cluster_node *node);

struct node_host *node_host(const struct cluster_node *node);
struct cluster *node_cluster(const struct cluster_node *node);

/* A kind of call that a node answers. A table of them ends with one that has no kind. */
struct service_entry {
	const char *kind;
	service *serve;
	enum role callers; /* any of these */
	enum role answerers;
	bool changes; /* the catalog: what was missed is applied before it, and the node announces itself after it */
};
