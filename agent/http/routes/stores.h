/* SPDX-License-Identifier: MIT */
/*
 * The stores that a request is about. With a tuner's credentials those are all of the cluster's;
 * otherwise it is this agent alone. For agent/http/ alone.
 */
#pragma once

#include "catalog/teaching/batches.h"
#include "http/request.h"

/* The cluster, if the agent speaks for all of it; else NULL. */
struct cluster *stores_cluster(const struct request *request);

/* Fill @request->stores with those that have any of @roles, unless it is filled already. */
int stores_open(struct request *request, enum role roles, struct error *err);

/* The one among them that is @named, which may be NULL if there is no other. */
int stores_find(struct host **host, struct request *request, const char *named, struct error *err);

/* Make the request's token the author of @batch. */
void stores_sign_batch(const struct request *request, struct label_batch *batch);

/* Open them, and call all that can answer, or only the one that holds the request's photo. */
int stores_call(struct request *request, const struct peer_request *call, struct error *err);
int stores_call_holder(struct request *request, const struct peer_request *call, struct error *err);

/*
 * Reply with @fields, which this takes over, and with the stores that are missing. If all are, it
 * fails.
 */
int stores_reply(struct request *request, json_t *fields, struct error *err);

/* Of the rows that the stores send, those from @start to before @end are described in @photos. */
struct row_page {
	json_t *photos;
	int64_t start, end, seen;
};

/* Its context is a struct row_page. */
record_visitor row_page_add;
