/* SPDX-License-Identifier: MIT */
/*
 * One operation over a link, from both ends. See rpc/message.h for the messages. What the answering
 * thread logs meanwhile is logged at the caller's.
 */
#pragma once

#include "cluster/cluster.h"
#include "ops/operation.h"

struct cluster_node;

/* The answering side. */
struct call {
	struct node_host *host;
	struct cluster_node *node;
	struct cluster *cluster;
	struct catalog_context *ctx;
	struct link *link;

	/* Of the present operation. A service_function may pass @here to the operation's run(). */
	const struct operation *operation;
	struct operation_call here;
	struct bytes part; /* records that have not been sent yet */
};

/* As an operation's run(), for one that needs the node or the link. */
typedef int service_function(struct call *call, const void *request, void *result,
			     struct error *err);

/*
 * Decode the request, run @run or else the call's operation itself, and send its records. On
 * success @answer has the data of the last message.
 */
int call_run(struct call *call, service_function *run, struct slice encoded, struct bytes *answer,
	     struct error *err);

/* Send the records that have been emitted so far. With none, it is a sign of life. */
int call_flush(struct call *call, struct error *err);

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
