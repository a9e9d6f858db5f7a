/* SPDX-License-Identifier: MIT */
/* Long computations that are shared among threads, and can be slowed or stopped from outside. */
#pragma once

#include "base/error.h"

struct thread_pool {
	int threads;
	/* May be NULL. Any thread calls it before each piece; it may wait, and false means stop. */
	bool (*may_go_on)(void *context);
	void *context;
};

/* @thread is below the thread pool's count, and no two calls at once have the same. */
typedef int thread_pool_piece(void *context, size_t index, int thread, struct error *err);

/* Run @count pieces, in any order. Returns the first failure, which is -ECANCELED if stopped. */
int thread_pool_run(const struct thread_pool *pool, size_t count, thread_pool_piece *piece,
		    void *context, struct error *err);
