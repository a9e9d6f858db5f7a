/* SPDX-License-Identifier: MIT */
/*
 * The agent as a member of a cluster: it announces itself, answers calls, follows the version
 * registry and the deferred requests that were left for it, and as a tuner competes for the lease.
 * All of that is on threads of its own.
 */
#pragma once

#include "cluster/call.h"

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

/*
 * A call that a node answers, besides the operations that operation_find() has. A table of them
 * ends with a row of zeros.
 */
struct service_entry {
	const char *kind;
	service *serve;
	enum role callers; /* any of these */
	enum role answerers;
	/*
	 * The catalog: what was missed is applied before it, and the node announces itself after
	 * it.
	 */
	bool changes;

	/* In place of those: an operation that needs the node, and what to run for its run(). */
	const struct operation *operation;
	service_function *run;
};
