// SPDX-License-Identifier: MIT
#include "base/queue.h"

#include <pthread.h>
#include <stdlib.h>

struct queue {
	pthread_mutex_t lock; /* guards everything below */
	pthread_cond_t has_room, has_item;
	size_t capacity, first, count;
	bool closed;
	void *items[];
};

struct queue *queue_create(size_t capacity)
{
	struct queue *queue = calloc(1, sizeof(*queue) + capacity * sizeof(void *));
	pthread_condattr_t monotonic;

	if (!queue)
		return NULL;
	queue->capacity = capacity;
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_mutex_init(&queue->lock, NULL);
	pthread_cond_init(&queue->has_room, NULL);
	pthread_cond_init(&queue->has_item, &monotonic);
	pthread_condattr_destroy(&monotonic);
	return queue;
}

void queue_destroy(struct queue *queue)
{
	if (!queue)
		return;
	pthread_cond_destroy(&queue->has_item);
	pthread_cond_destroy(&queue->has_room);
	pthread_mutex_destroy(&queue->lock);
	free(queue);
}

bool queue_push(struct queue *queue, void *item)
{
	bool open;

	pthread_mutex_lock(&queue->lock);
	while (queue->count == queue->capacity && !queue->closed)
		pthread_cond_wait(&queue->has_room, &queue->lock);
	open = !queue->closed;
	if (open)
		queue->items[(queue->first + queue->count++) % queue->capacity] = item;
	pthread_cond_signal(&queue->has_item);
	pthread_mutex_unlock(&queue->lock);
	return open;
}

static void *pop(struct queue *queue, const struct timespec *deadline)
{
	void *item = NULL;

	pthread_mutex_lock(&queue->lock);
	while (!queue->count && !queue->closed) {
		if (!deadline)
			pthread_cond_wait(&queue->has_item, &queue->lock);
		else if (pthread_cond_timedwait(&queue->has_item, &queue->lock, deadline))
			break;
	}
	if (queue->count) {
		item = queue->items[queue->first];
		queue->first = (queue->first + 1) % queue->capacity;
		queue->count--;
		pthread_cond_signal(&queue->has_room);
	}
	pthread_mutex_unlock(&queue->lock);
	return item;
}

void *queue_pop(struct queue *queue)
{
	return pop(queue, NULL);
}

void *queue_pop_until(struct queue *queue, double deadline)
{
	struct timespec when = { .tv_sec = (time_t)deadline };

	when.tv_nsec = (long)((deadline - (double)when.tv_sec) * 999999999);
	return pop(queue, &when);
}

void queue_close(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->closed = true;
	pthread_cond_broadcast(&queue->has_room);
	pthread_cond_broadcast(&queue->has_item);
	pthread_mutex_unlock(&queue->lock);
}

bool queue_finished(struct queue *queue)
{
	bool finished;

	pthread_mutex_lock(&queue->lock);
	finished = queue->closed && !queue->count;
	pthread_mutex_unlock(&queue->lock);
	return finished;
}
