/* SPDX-License-Identifier: MIT */
/*
 * Threads that run the routes of some requests. All but those threads' own work is on the server's
 * thread.
 *
 * A request waits in its pool until fewer than @width others for the same store are running, so a
 * store that has stalled takes only so many threads. One that has run for @seconds_limit is
 * overdue: its client gets 503, and what its thread makes of it later is dropped. While all that
 * run for a store are overdue, any others for that store get the same reply at once.
 */
#pragma once

#include "base/queue.h"
#include "base/thread.h"
#include "http/request.h"

/* Where requests go once they have their replies. */
struct outbox {
	struct queue *requests;
	int event_fd; /* an eventfd */
};

struct pool_limits {
	const char *name;
	size_t width, room; /* for each store: requests that run, and those that run or wait */
	size_t stores; /* how many may use all of that at once; 0 to count requests together */
	int seconds_limit; /* or 0 for none */
	const char *awaited; /* what an overdue request most likely waits for */
};

TAILQ_HEAD(request_list, request);

/* Starts zeroed. */
struct pool {
	struct pool_limits limits;
	struct request_list waiting, running;
	size_t count, running_count, bytes; /* of the requests that it has, and of their bodies */
	struct outbox *outbox;
	struct queue *requests;
	struct thread *threads;
};

/* The most requests that such a pool can have. */
size_t pool_capacity(const struct pool_limits *limits);

/* On failure too, call pool_stop(). */
int pool_start(struct pool *pool, const struct pool_limits *limits, struct outbox *outbox,
	       struct error *err);

/* It waits until all of its requests are in the outbox. */
void pool_stop(struct pool *pool);

bool pool_has_room(const struct pool *pool, const struct request *request, size_t body_size);
void pool_take(struct pool *pool, struct request *request);

/* For each of its requests that is taken from the outbox. */
void pool_give_back(struct pool *pool, struct request *request);

/*
 * Start those that may run now, and pass to @resume each that has just become overdue. Returns when
 * to call it again at the latest, by clock_seconds().
 */
double pool_advance(struct pool *pool, void (*resume)(struct request *request));

/* Reply to @request with what it waits for. */
void pool_reply_overdue(const struct pool *pool, struct request *request);
