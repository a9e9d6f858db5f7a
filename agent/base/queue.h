/* SPDX-License-Identifier: MIT */
/* A bounded first-in, first-out queue of pointers. Any threads may push and pop. */
#pragma once

#include "base/macros.h"

struct queue;

struct queue *queue_create(size_t capacity);
void queue_destroy(struct queue *queue);

/* Wait for room. Returns false, with @item not queued, once the queue is closed. */
bool queue_push(struct queue *queue, void *item);

/* Wait for an item. Returns NULL once the queue is closed and empty. */
void *queue_pop(struct queue *queue);

/* As queue_pop(), but also NULL once clock_seconds() has passed @deadline. */
void *queue_pop_until(struct queue *queue, double deadline);

void queue_close(struct queue *queue);

/* Whether the queue is closed and empty, so that no item will ever come. */
bool queue_finished(struct queue *queue);
