/* SPDX-License-Identifier: MIT */
/*
 * One operation over a link, from both ends. The caller sends a request, whose kind names the
 * operation. The answer is any number of parts and remarks, and then one message that is done or
 * failed. Every message's data are structs as rpc/codec.h writes them.
 */
#pragma once

#include "base/log.h"
#include "cluster/cluster.h"
#include "ops/operation.h"

/* The answering side of one call. */
struct call {
	/* The owner's. The rest starts zeroed. */
	struct link *link;
	const struct operation *operation;
	struct operation_call here; /* with its host and its context */

	struct bytes part; /* records that have not been sent yet */
	struct bytes answer; /* the data of the last message */
};

/* As an operation's run(). */
typedef int service_function(struct operation_call *call, const void *request, void *result,
			     struct error *err);

/* Decode the request, run @run or else the call's operation itself, and send its records. */
int call_run(struct call *call, service_function *run, struct slice encoded, struct error *err);

/* Send the records that have been emitted so far. With none, it is a sign of life. */
int call_flush(struct call *call, struct error *err);

/* Send the result, or the failure @status. Returns an error only if the link has failed. */
int call_end(struct call *call, int status, struct error *err);

/* A listener for log_divert(), whose context is a link. The caller then logs the text. */
log_listener call_send_remark;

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

/* Only for a reader that is given up before reply_next() has returned 0 or an error. */
void reply_release(struct reply_reader *reader);

/*
 * All of those steps, for a call in which any record is an error. So is a host that had nothing.
 * @result is NULL if the operation has none.
 */
int call_operation(struct reply_reader *reader, const void *request, void *result,
		   struct error *err);
