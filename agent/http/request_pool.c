// SPDX-License-Identifier: MIT
#include "http/request_pool.h"

#include <math.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "http/routes.h"

/* Of the bodies that one pool may be working on, which are then in memory. */
#define POOL_BYTES (2 * BODY_LIMIT)

static void post(struct pool *pool, struct request *request)
{
	queue_push(pool->outbox->requests, request);
	eventfd_write(pool->outbox->event_fd, 1);
}

static void *work(void *argument)
{
	struct pool *pool = argument;
	struct request *request;

	while ((request = queue_pop(pool->requests))) {
		if (*request->server_state->agent->host->stop)
			reply_error(request, -ECANCELED,
				    &(struct error){ .message = "the agent is stopping" });
		else
			routes_answer(request);
		post(pool, request);
	}
	return NULL;
}

static size_t thread_count(const struct pool *pool)
{
	return pool->limits.width * MAX(pool->limits.stores, 1);
}

size_t pool_capacity(const struct pool_limits *limits)
{
	return limits->room * MAX(limits->stores, 1);
}

int pool_start(struct pool *pool, const struct pool_limits *limits, struct outbox *outbox,
	       struct error *err)
{
	int ret = 0;

	pool->limits = *limits;
	pool->outbox = outbox;
	TAILQ_INIT(&pool->waiting);
	TAILQ_INIT(&pool->running);
	pool->requests = queue_create(pool_capacity(limits));
	pool->threads = calloc(thread_count(pool), sizeof(*pool->threads));
	if (!pool->requests || !pool->threads)
		return error_memory(err);
	for (size_t i = 0; !ret && i < thread_count(pool); i++)
		ret = thread_start(&pool->threads[i], limits->name, work, pool, err);
	return ret;
}

static void move_to_running(struct pool *pool, struct request *request)
{
	TAILQ_REMOVE(&pool->waiting, request, place);
	TAILQ_INSERT_TAIL(&pool->running, request, place);
	pool->running_count++;
	request->deadline = pool->limits.seconds_limit ?
		clock_seconds() + pool->limits.seconds_limit :
		INFINITY;
}

void pool_stop(struct pool *pool)
{
	struct request *request;

	while ((request = TAILQ_FIRST(&pool->waiting))) {
		move_to_running(pool, request);
		queue_push(pool->requests, request);
	}
	if (pool->requests)
		queue_close(pool->requests);
	for (size_t i = 0; pool->threads && i < thread_count(pool); i++)
		thread_join(&pool->threads[i]);
	queue_destroy(pool->requests);
	free(pool->threads);
	pool->requests = NULL;
	pool->threads = NULL;
}

static const char *store_of(const struct pool *pool, const struct request *request)
{
	return pool->limits.stores && request->query.host ? request->query.host : "";
}

/* Those in @list that are for the same store as @request, or only the @overdue among them. */
static size_t count_for_store(const struct pool *pool, const struct request_list *list,
			      const struct request *request, bool overdue)
{
	size_t count = 0;

	for (const struct request *other = TAILQ_FIRST(list); other;
	     other = TAILQ_NEXT(other, place))
		if (!strcmp(store_of(pool, other), store_of(pool, request)))
			count += !overdue || other->overdue;
	return count;
}

bool pool_has_room(const struct pool *pool, const struct request *request, size_t body_size)
{
	size_t count = count_for_store(pool, &pool->waiting, request, false) +
		count_for_store(pool, &pool->running, request, false);

	return pool->requests && count < pool->limits.room &&
		pool->count < pool_capacity(&pool->limits) && pool->bytes + body_size <= POOL_BYTES;
}

void pool_take(struct pool *pool, struct request *request)
{
	pool->count++;
	pool->bytes += request->received;
	request->in_pool = true;
	TAILQ_INSERT_TAIL(&pool->waiting, request, place);
}

void pool_give_back(struct pool *pool, struct request *request)
{
	TAILQ_REMOVE(&pool->running, request, place);
	request->in_pool = false;
	pool->running_count--;
	pool->count--;
	pool->bytes -= request->received;
}

void pool_reply_overdue(const struct pool *pool, struct request *request)
{
	const char *store = store_of(pool, request);
	struct error err;

	if (*store)
		error_format(&err, "the store '%s' has not answered for %d s", store,
			     pool->limits.seconds_limit);
	else
		error_format(&err, "%s has not answered for %d s", pool->limits.awaited,
			     pool->limits.seconds_limit);
	reply_error(request, -ETIMEDOUT, &err);
}

static void dispatch(struct pool *pool, struct request *request)
{
	size_t width = pool->limits.width;

	if (count_for_store(pool, &pool->running, request, false) < width) {
		if (pool->running_count >= thread_count(pool))
			return;
		move_to_running(pool, request);
		queue_push(pool->requests, request);
	} else if (count_for_store(pool, &pool->running, request, true) >= width) {
		move_to_running(pool, request);
		pool_reply_overdue(pool, request);
		post(pool, request);
	}
}

double pool_advance(struct pool *pool, void (*resume)(struct request *request))
{
	double now = clock_seconds(), soonest = INFINITY;
	struct request *request, *next;

	for (request = TAILQ_FIRST(&pool->running); request; request = TAILQ_NEXT(request, place)) {
		if (!request->overdue && request->deadline <= now) {
			request->overdue = true;
			resume(request);
		}
	}
	for (request = TAILQ_FIRST(&pool->waiting); request; request = next) {
		next = TAILQ_NEXT(request, place);
		dispatch(pool, request);
	}
	for (request = TAILQ_FIRST(&pool->running); request; request = TAILQ_NEXT(request, place))
		if (!request->overdue)
			soonest = fmin(soonest, request->deadline);
	return soonest;
}
