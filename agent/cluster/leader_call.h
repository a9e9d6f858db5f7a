/* SPDX-License-Identifier: MIT */
/* Finding the tuner that leads the cluster, and calling it or one other member. */
#pragma once

#include "cluster/call.h"

/* Returns whether any tuner is present. @name stays empty unless one leads. */
int leader_look(struct cluster *cluster, char name[NODE_NAME_SIZE], struct error *err);

/* Fails unless one leads, or starts to within a lease or two. */
int leader_find(struct cluster *cluster, char name[NODE_NAME_SIZE], struct error *err);

/* An operation that has no records. What @result points to is in @pool. */
struct single_call {
	const struct operation *operation;
	const void *request;
	void *result;
	struct memory_pool *pool;
	struct node_host *host; /* for one that runs in this process and needs it; else NULL */
};

/* Run it on a member with any of @roles, over a link of its own. */
int member_call(struct cluster *cluster, const char *name, enum role roles,
		const struct single_call *call, struct error *err);

/* Run it on the leader; or if @cluster is NULL, on @ctx in this process. */
int leader_call(struct cluster *cluster, struct catalog_context *ctx,
		const struct single_call *call, struct error *err);
