// SPDX-License-Identifier: MIT
#include "ops/cached_query.h"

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
static bool recall(struct cached_query *cached_query, int64_t cursor, json_t **value)
{
	bool good;

	pthread_mutex_lock(&cached_query->lock);
	good = cached_query->value &&
		(cached_query->cursor == cursor || clock_seconds() < cached_query->fresh_until ||
		 (cached_query->making && cached_query->fresh_until));
	*value = good ? json_deep_copy(cached_query->value) : NULL;
	cached_query->making |= !good;
	pthread_mutex_unlock(&cached_query->lock);
	return good;
}

static void keep(struct cached_query *cached_query, int64_t cursor, const json_t *value,
		 double cost)
{
	pthread_mutex_lock(&cached_query->lock);
	json_decref(cached_query->value);
	cached_query->value = json_deep_copy(value);
	cached_query->cursor = cursor;
	cached_query->fresh_until = cost < QUICK_SECONDS ? 0 : clock_seconds() + REST_FACTOR * cost;
	cached_query->making = false;
	pthread_mutex_unlock(&cached_query->lock);
}

int cached_query_get(struct cached_query *cached_query, struct catalog *catalog, json_t **value,
		     struct error *err)
{
	double start = thread_seconds();
	int64_t cursor;
	int ret = photos_cursor(catalog, &cursor, err);

	*value = NULL;
	if (!ret && !recall(cached_query, cursor, value)) {
		ret = cached_query->make(value, catalog, err);
		keep(cached_query, cursor, *value, thread_seconds() - start);
	}
	return ret || *value ? ret : error_memory(err);
}
