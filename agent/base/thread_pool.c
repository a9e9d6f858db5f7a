// SPDX-License-Identifier: MIT
#include "base/thread_pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"

struct shift {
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
	struct shift *shift = argument;
	const struct thread_pool *pool = shift->pool;
	int thread = shift->joined++;
	struct error err;

	for (size_t index; !shift->status && (index = shift->next++) < shift->count;) {
		int none = 0, ret;

		if (pool->may_go_on && !pool->may_go_on(pool->context))
			ret = error_set(&err, -ECANCELED, "interrupted");
		else
			ret = shift->piece(shift->context, index, thread, &err);
		if (ret && atomic_compare_exchange_strong(&shift->status, &none, ret))
			*shift->err = err;
	}
	return NULL;
}

/* The caller is one of the threads, so the work gets done even if no other can be started. */
int thread_pool_run(const struct thread_pool *pool, size_t count, thread_pool_piece *piece,
		    void *context, struct error *err)
{
	struct shift shift = { pool, piece, context, count, .err = err };
	size_t helpers = MAX(MIN((size_t)pool->threads, count), 1) - 1;
	struct thread *threads = calloc(helpers + 1, sizeof(*threads));
	struct error ignored;

	for (size_t i = 0; threads && i < helpers; i++)
		thread_start(&threads[i], "crew", work, &shift, &ignored);
	work(&shift);
	for (size_t i = 0; threads && i < helpers; i++)
		thread_join(&threads[i]);
	free(threads);
	return shift.status;
}
