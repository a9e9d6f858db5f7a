/* SPDX-License-Identifier: MIT */
/* What the worker lends to its node in a cluster. */
#pragma once

#include "cluster/node.h"
#include "daemon/lane.h"

struct lending {
	struct node_host host;
	struct workplace *workplace;
	struct lane *scans;
};

/* Join the cluster that the settings name. */
int lending_start(struct lending *lending, struct cluster_node **node, struct workplace *workplace,
		  struct lane *scans, struct error *err);
