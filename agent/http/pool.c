// SPDX-License-Identifier: MIT
#include "http/pool.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "http/routes.h"

/* Of the bodies that one pool may be working on, which are then in memory. */
#define POOL_BYTES (2 * BODY_LIMIT)

void pool_answer(struct request *request)
{
	struct error err;
	int ret = request->route->run(request, &err);

	if (ret)
		reply_error(request, ret, &err, NULL);
	body_release(&request->body);
}

static void *work(void *argument)
{
	struct pool *pool = argument;
	struct request *request;

	while ((request = queue_pop(pool->requests))) {
		if (*request->front->agent->host->stop)
			reply_error(request, -ECANCELED, &(struct error){ "the agent is stopping" },
				    NULL);
		else
			pool_answer(request);
		queue_push(pool->outbox->requests, request);
		eventfd_write(pool->outbox->bell, 1);
	}
	return NULL;
}

int pool_start(struct pool *pool, struct outbox *outbox, struct error *err)
{
	int ret = 0;

	pool->outbox = outbox;
	pool->requests = queue_create(pool->room);
	pool->threads = calloc(pool->thread_count, sizeof(*pool->threads));
	if (!pool->requests || !pool->threads)
		return error_memory(err);
	for (size_t i = 0; !ret && i < pool->thread_count; i++)
		ret = thread_start(&pool->threads[i], pool->name, work, pool, err);
	return ret;
}

void pool_stop(struct pool *pool)
{
	if (pool->requests)
		queue_close(pool->requests);
	for (size_t i = 0; pool->threads && i < pool->thread_count; i++)
		thread_join(&pool->threads[i]);
	if (pool->requests)
		queue_destroy(pool->requests);
	free(pool->threads);
	pool->requests = NULL;
	pool->threads = NULL;
}

bool pool_has_room(const struct pool *pool, size_t body_size)
{
	return pool->requests && pool->count < pool->room && pool->bytes + body_size <= POOL_BYTES;
}

void pool_take(struct pool *pool, struct request *request)
{
	pool->count++;
	pool->bytes += request->received;
	queue_push(pool->requests, request);
}

void pool_give_back(struct pool *pool, const struct request *request)
{
	pool->count--;
	pool->bytes -= request->received;
}
