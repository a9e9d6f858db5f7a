// SPDX-License-Identifier: MIT
#include "base/crew.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"

struct shift {
	const struct crew *crew;
	crew_piece *piece;
	void *context;
	size_t count;
	atomic_size_t next;
	atomic_int joined, status;
	struct error *err; /* for whoever sets @status */
};

static void *work(void *argument)
{
	struct shift *shift = argument;
	const struct crew *crew = shift->crew;
	int thread = shift->joined++;
	struct error err;

	for (size_t index; !shift->status && (index = shift->next++) < shift->count;) {
		int none = 0, ret;

		if (crew->may_go_on && !crew->may_go_on(crew->context))
			ret = error_set(&err, -ECANCELED, "interrupted");
		else
			ret = shift->piece(shift->context, index, thread, &err);
		if (ret && atomic_compare_exchange_strong(&shift->status, &none, ret))
			*shift->err = err;
	}
	return NULL;
}

/* The caller is one of the threads, so the work gets done even if no other can be started. */
int crew_run(const struct crew *crew, size_t count, crew_piece *piece, void *context,
	     struct error *err)
{
	struct shift shift = { crew, piece, context, count, .err = err };
	size_t helpers = MAX(MIN((size_t)crew->threads, count), 1) - 1;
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
