/* SPDX-License-Identifier: MIT */
/* What "ndpipe status" and its route show, but for the agent's own part. */
#pragma once

#include "cluster/peer_group.h"

struct overview_options {
	bool quick; /* as in struct view_request */
	bool for_table; /* fewer columns for each node, and short texts in place of objects */
};

/*
 * Ask @peer_group for its status. For this process alone that is the catalog's. For a cluster it is
 * the stores' totals, and a row for each member.
 */
int overview_make(json_t **status, struct peer_group *peer_group, struct overview_options options,
		  struct error *err);
