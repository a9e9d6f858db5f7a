// SPDX-License-Identifier: MIT
#include "base/thread_pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"

struct pool_run {
	const struct thread_pool *pool;
	thread_pool_piece *piece;
	void *context;
	size_t count;
	atomic_size_t next;
	atomic_int joined, status;
	struct error *err; /* for whoever sets @status */
};

static void *work(void *argument)
{
	struct pool_run *run = argument;
	const struct thread_pool *pool = run->pool;
	int thread = run->joined++;
	struct error err;

	for (size_t index; !run->status && (index = run->next++) < run->count;) {
		int none = 0, ret;

		if (pool->may_go_on && !pool->may_go_on(pool->context))
			ret = error_set(&err, -ECANCELED, "interrupted");
		else
			ret = run->piece(run->context, index, thread, &err);
		if (ret && atomic_compare_exchange_strong(&run->status, &none, ret))
			*run->err = err;
	}
	return NULL;
}

/* The caller is one of the threads, so the work gets done even if no other can be started. */
int thread_pool_run(const struct thread_pool *pool, size_t count, thread_pool_piece *piece,
		    void *context, struct error *err)
{
	struct pool_run run = {
		.pool = pool, .piece = piece, .context = context, .count = count, .err = err
	};
	size_t others = MAX(MIN((size_t)pool->threads, count), 1) - 1;
	struct thread *threads = calloc(others + 1, sizeof(*threads));
	struct error ignored;

	for (size_t i = 0; threads && i < others; i++)
		thread_start(&threads[i], "pool", work, &run, &ignored);
	work(&run);
	for (size_t i = 0; threads && i < others; i++)
		thread_join(&threads[i]);
	free(threads);
	return run.status;
}
