/* SPDX-License-Identifier: MIT */
/*
 * The inside of a link. Once the handshake is over, a thread of its own does all the work on the
 * stream. Each of the two queues is a buffer that one side fills and the other swaps for an empty
 * one.
 */
#pragma once

#include "base/thread.h"
#include "rpc/link/link.h"
#include "rpc/link/tls_stream.h"

/* A queue that holds this much takes no more. */
#define LINK_QUEUE_SIZE (256 * KIB)

struct link {
	const struct credentials *credentials;
	struct identity peer;
	struct tls_stream stream;
	struct thread io_thread;

	pthread_mutex_t lock; /* guards the next block */
	pthread_cond_t has_room, has_data;
	struct bytes outgoing; /* whole frames */
	struct bytes incoming; /* the bodies of frames */
	bool closing;
	int failure;
	struct error cause;

	_Atomic double waiting_since; /* for the peer to send or to take something; or 0 */

	pthread_mutex_t sending; /* held for a whole message */

	/* The receiving thread's own. */
	struct bytes taken;
	struct slice unread; /* within @taken */
};

void *io_thread_run(void *link);

/* The first failure is the one that stays. */
void link_fail(struct link *link, int code, const struct error *cause);

/* The steps of link_dial() and link_close(), for the acceptor. */
int link_create(struct link **link, const struct credentials *credentials, struct error *err);
int link_start(struct link *link, const char *callee, struct error *err); /* NULL if called */
void link_finish(struct link *link);

static inline void swap_queue(struct bytes *queue, struct bytes *spare)
{
	struct bytes full = *queue;

	*queue = *spare;
	queue->size = 0;
	*spare = full;
}
