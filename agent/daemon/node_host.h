/* SPDX-License-Identifier: MIT */
/* What the worker lends to its node in a cluster, and to its HTTP server. */
#pragma once

#include "cluster/node/node.h"
#include "daemon/labelling_thread.h"

struct agent_host {
	struct node_host host;
	struct agent_state *agent_state;
	struct labelling_thread *scans;
	struct query_cache query_cache;
};

void agent_host_init(struct agent_host *agent_host, struct agent_state *agent_state,
		     struct labelling_thread *scans);
void agent_host_release(struct agent_host *agent_host);

/* Join the cluster that the settings name. */
int agent_host_join(struct agent_host *agent_host, struct cluster_node **node, struct error *err);
