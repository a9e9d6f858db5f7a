/* SPDX-License-Identifier: MIT */
/*
 * A call is one request over a link. It is answered by any number of messages, and then by one whose
 * kind is "done" or "failed". What the answering thread logs meanwhile is logged at the caller's.
 */
#pragma once

#include "cluster/cluster.h"
#include "ingest/context.h"

struct cluster_node;
struct node_host;

/* The answering side. */
struct call {
	struct node_host *host;
	struct cluster_node *node; /* these two are NULL for a call from the agent itself */
	struct cluster *cluster;
	struct catalog_context *ctx;
	struct link *
		link; /* NULL for that, and for a deferred request that was left in the key-value store */
	const struct message *request;
	struct message result; /* for "done"; its fields start as an empty object */
	struct bytes *records; /* where the agent itself wants the parts; or NULL */
};

typedef int service(struct call *call, struct error *err);

/* Send a message ahead of the result, as link_send() does. For a deferred request it is dropped. */
int call_send(struct call *call, json_t *fields, struct slice data, struct error *err);

/* Have @serve answer @call, and send the outcome. Returns an error only if the link has failed. */
int call_answer(struct call *call, service *serve, struct error *err);

/* The calling side. A result other than zero ends the call, and is returned. */
typedef int answer_visitor(void *context, struct message *message, struct error *err);

/*
 * After the request has been sent, take in the answer. No message may have more than @most bytes, and
 * @visit may be NULL if there is to be none but the last. Returns the service's own error, with its
 * message, or the link's; *@refused, unless it is NULL, tells which. Either way, release @result.
 */
int call_hear(struct link *link, size_t most, answer_visitor *visit, void *context,
	      struct message *result, bool *refused, struct error *err);

/* Send @fields, which this takes over, and hear an answer that is one message of modest size. */
int call_make(struct link *link, json_t *fields, struct slice data, struct message *result,
	      struct error *err);
