/* SPDX-License-Identifier: MIT */
/*
 * The agent as a member of a cluster: it announces itself, answers calls, follows the version
 * registry and the deferred requests that were left for it, and as a tuner competes for the lease.
 * All of that is on threads of its own.
 */
#pragma once

#include "cluster/call.h"

struct cluster_node;

struct node_options {
	struct cluster_options cluster;
	enum role role; /* or 0 for all that its certificate allows */
	const char *listen; /* ADDRESS:PORT, or NULL */
};

int node_start(struct cluster_node **node, struct node_host *host,
	       const struct node_options *options, struct error *err);

/* After the host's stop is set. @node may be NULL. */
void node_stop(struct cluster_node *node);

struct cluster *node_cluster(const struct cluster_node *node);
