/* SPDX-License-Identifier: MIT */
/* Threads that run the routes of some requests. All but those threads' own work is on the server's thread. */
#pragma once

#include "base/queue.h"
#include "base/thread.h"
#include "http/request.h"

/* Where requests go once they have their replies. */
struct outbox {
	struct queue *requests;
	int bell; /* an eventfd */
};

/* Starts zeroed, but for the first three. */
struct pool {
	const char *name;
	size_t thread_count, room; /* the latter for requests, running or waiting */
	size_t count, bytes; /* of the requests that it has, and of their bodies */
	struct outbox *outbox;
	struct queue *requests;
	struct thread *threads;
};

/* On failure too, call pool_stop(). */
int pool_start(struct pool *pool, struct outbox *outbox, struct error *err);

/* It waits until all of its requests are in the outbox. */
void pool_stop(struct pool *pool);

bool pool_has_room(const struct pool *pool, size_t body_size);
void pool_take(struct pool *pool, struct request *request);

/* For each of its requests that is taken from the outbox. */
void pool_give_back(struct pool *pool, const struct request *request);

/* Run a request's route on this thread. */
void pool_answer(struct request *request);
