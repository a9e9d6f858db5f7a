/* SPDX-License-Identifier: MIT */
/* What the worker lends to its node in a cluster, and to its HTTP server. */
#pragma once

#include "cluster/node.h"
#include "daemon/lane.h"

struct lending {
	struct node_host host;
	struct workplace *workplace;
	struct lane *scans;
	struct showroom showroom;
};

void lending_init(struct lending *lending, struct workplace *workplace, struct lane *scans);
void lending_release(struct lending *lending);

/* Join the cluster that the settings name. */
int lending_join(struct lending *lending, struct cluster_node **node, struct error *err);
