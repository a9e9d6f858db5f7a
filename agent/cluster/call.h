/* SPDX-License-Identifier: MIT */
/*
 * A call is one request over a link. It is answered by any number of messages, and then by one
 * whose kind is "done" or "failed". What the answering thread logs meanwhile is logged at the
 * caller's.
 */
#pragma once

#include "cluster/cluster.h"
#include "ops/operation.h"

struct cluster_node;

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

	/* While an operation runs. A service_function may pass @here to the operation's run(). */
	const struct operation *operation;
	struct operation_call here;
	struct bytes part; /* records that have not been sent yet */
};

typedef int service(struct call *call, struct error *err);

/* As an operation's run(), for one that needs the node or the link. */
typedef int service_function(struct call *call, const void *request, void *result,
			     struct error *err);

/* Decode the request, run @run or else the operation itself, and encode what it gives. */
int call_serve_operation(struct call *call, const struct operation *operation,
			 service_function *run, struct error *err);

/* Send the records that have been emitted now, and not when there are enough to fill a message. */
int call_flush(struct call *call, struct error *err);

/* Send a message ahead of the result, as link_send() does. For a deferred request it is dropped. */
int call_send(struct call *call, json_t *fields, struct slice data, struct error *err);

/* Have @serve answer @call, and send the outcome. Returns an error only if the link has failed. */
int call_answer(struct call *call, service *serve, struct error *err);

/* The calling side. A result other than zero ends the call, and is returned. */
typedef int answer_visitor(void *context, struct message *message, struct error *err);

/*
 * After the request has been sent, take in the answer. No message may have more than @most bytes,
 * and @visit may be NULL if there is to be none but the last. Returns the service's own error, with
 * its message, or the link's; *@refused, unless it is NULL, tells which. Either way, release
 * @result.
 */
int call_hear(struct link *link, size_t most, answer_visitor *visit, void *context,
	      struct message *result, bool *refused, struct error *err);

/* Send @fields, which this takes over, and hear an answer that is one message of modest size. */
int call_make(struct link *link, json_t *fields, struct slice data, struct message *result,
	      struct error *err);

/* The calling side of one call of an operation. Afterwards the link can carry another. */
struct reply_reader {
	/* The caller's. The rest starts zeroed. */
	struct link *link;
	const struct operation *operation;
	struct memory_pool *pool; /* gets the result, and all that it points to */
	size_t most; /* bytes in one message; 0 for LINK_FRAME_LIMIT */

	void *record; /* the latest, which lasts until the next */
	uint64_t record_count;

	/* At the end. */
	void *result; /* NULL if the operation has none, or the host had nothing for it */
	const char *absence; /* why the host's answer does not count, or NULL */
	struct label_counts counts;
	bool refused; /* the error is the service's own, and not the link's */

	struct message message;
	struct slice unread;
	struct memory_pool record_pool;
};

int call_start(struct link *link, const struct operation *operation, const void *request,
	       struct error *err);

/* Returns 1 with a record, or 0 once the result is there. */
int reply_next(struct reply_reader *reader, struct error *err);

/* For a call without records, in which any is an error. A host that had nothing is one too. */
int reply_finish(struct reply_reader *reader, struct error *err);

/* Only for a reader that is given up before reply_next() has returned 0 or an error. */
void reply_release(struct reply_reader *reader);

/*
 * All of those steps. What @result points to is in @pool. Either may be NULL if there is no result.
 */
int call_operation(struct link *link, const struct operation *operation, const void *request,
		   void *result, struct memory_pool *pool, struct error *err);
