/* SPDX-License-Identifier: MIT */
/*
 * The stores that a request is about. With a tuner's credentials those are all of the cluster's;
 * otherwise it is this agent alone. For agent/http/ alone.
 */
#pragma once

#include "cluster/peer_group.h"
#include "http/request.h"

/* The cluster, if the agent speaks for all of it; else NULL. */
struct cluster *stores_cluster(const struct request *request);

/*
 * Those with any of @roles. @peer_group starts zeroed. On failure too, call peer_group_release().
 */
int stores_open(struct peer_group *peer_group, struct request *request, enum role roles,
		struct error *err);

/* The one among them that is @named, which may be NULL if there is no other. */
int stores_find(struct host **host, struct peer_group *peer_group, struct request *request,
		const char *named, struct error *err);

/* As peer_group_call(), with the status of a reply for a head that no store has. */
int stores_call(struct peer_group *peer_group, struct request *request,
		const struct peer_request *call, struct error *err);

/* Call only the store that holds the request's photo. */
int stores_call_holder(struct peer_group *peer_group, struct request *request,
		       const struct peer_request *call, struct error *err);

/* The error of a host that has failed, or zero. */
int stores_failure(const struct host *host, struct request *request, struct error *err);

/*
 * Reply with @fields, which this takes over, and with the stores that are missing. If all are, it
 * fails.
 */
int stores_reply(const struct peer_group *peer_group, struct request *request, json_t *fields,
		 struct error *err);
