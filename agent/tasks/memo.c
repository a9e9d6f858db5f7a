// SPDX-License-Identifier: MIT
#include "tasks/memo.h"

#include "base/clock.h"
#include "catalog/photos.h"

/* Of the thread's own time, so that a busy machine does not make a small catalog lag. */
#define QUICK_SECONDS 0.1
#define REST_FACTOR 9

static double thread_seconds(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

/* Returns whether there is one that will do. If not, the caller is to make it. */
static bool recall(struct memo *memo, int64_t cursor, json_t **value)
{
	bool good;

	pthread_mutex_lock(&memo->lock);
	good = memo->value &&
		(memo->cursor == cursor || clock_seconds() < memo->fresh_until ||
		 (memo->making && memo->fresh_until));
	*value = good ? json_deep_copy(memo->value) : NULL;
	memo->making |= !good;
	pthread_mutex_unlock(&memo->lock);
	return good;
}

static void keep(struct memo *memo, int64_t cursor, const json_t *value, double cost)
{
	pthread_mutex_lock(&memo->lock);
	json_decref(memo->value);
	memo->value = json_deep_copy(value);
	memo->cursor = cursor;
	memo->fresh_until = cost < QUICK_SECONDS ? 0 : clock_seconds() + REST_FACTOR * cost;
	memo->making = false;
	pthread_mutex_unlock(&memo->lock);
}

int memo_recall(struct memo *memo, struct catalog *catalog, json_t **value, struct error *err)
{
	double start = thread_seconds();
	int64_t cursor;
	int ret = photos_cursor(catalog, &cursor, err);

	*value = NULL;
	if (!ret && !recall(memo, cursor, value)) {
		ret = memo->make(value, catalog, err);
		keep(memo, cursor, *value, thread_seconds() - start);
	}
	return ret || *value ? ret : error_memory(err);
}
