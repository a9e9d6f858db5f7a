// SPDX-License-Identifier: MIT
#include "ops/query_cache.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "ops/operation.h"

/* Of the thread's own time, so that a busy machine does not make a small catalog lag. */
#define QUICK_SECONDS 0.1
#define REST_FACTOR 9

struct cached_result {
	const struct operation *operation;
	struct memory_pool pool;
	void *value; /* or NULL */
	int64_t cursor; /* of the catalog, when it was made */
	double fresh_until; /* 0 if it was quick to make */
	bool is_being_made;
};

void query_cache_init(struct query_cache *cache, const struct decode_settings *limits)
{
	*cache = (struct query_cache){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.sketches = { .lock = PTHREAD_MUTEX_INITIALIZER },
		.thumbnailer = { .limits = *limits, .lock = PTHREAD_MUTEX_INITIALIZER },
	};
}

void query_cache_release(struct query_cache *cache)
{
	for (size_t i = 0; i < cache->result_count; i++)
		pool_release(&cache->results[i].pool);
	free(cache->results);
	sketches_release(&cache->sketches);
	thumbnailer_release(&cache->thumbnailer);
}

/* With the lock held. NULL for want of memory. */
static struct cached_result *find_entry(struct query_cache *cache,
					const struct operation *operation)
{
	struct cached_result *entry;

	for (size_t i = 0; i < cache->result_count; i++)
		if (cache->results[i].operation == operation)
			return &cache->results[i];
	entry = array_append(cache->results, cache->result_count);
	if (entry)
		entry->operation = operation;
	return entry;
}

/* Returns whether there is one that will do. If not, the caller is to make it. */
static bool recall(const struct operation *operation, struct operation_call *call, int64_t cursor,
		   void *result)
{
	struct query_cache *cache = call->host->query_cache;
	struct cached_result *entry;
	bool good;

	pthread_mutex_lock(&cache->lock);
	entry = find_entry(cache, operation);
	good = entry && entry->value &&
		(entry->cursor == cursor || clock_seconds() < entry->fresh_until ||
		 (entry->is_being_made && entry->fresh_until));
	if (good)
		struct_copy(operation->result, result, entry->value, call->pool);
	else if (entry)
		entry->is_being_made = true;
	pthread_mutex_unlock(&cache->lock);
	return good;
}

/* @result is NULL after a failure. */
static void keep(struct query_cache *cache, const struct operation *operation, int64_t cursor,
		 const void *result, double cost)
{
	struct cached_result *entry;

	pthread_mutex_lock(&cache->lock);
	entry = find_entry(cache, operation);
	if (entry) {
		pool_release(&entry->pool);
		entry->value =
			result ? pool_calloc(&entry->pool, 1, operation->result->size) : NULL;
		if (entry->value)
			struct_copy(operation->result, entry->value, result, &entry->pool);
		if (entry->pool.failed)
			entry->value = NULL;
		entry->cursor = cursor;
		entry->fresh_until =
			cost < QUICK_SECONDS ? 0 : clock_seconds() + REST_FACTOR * cost;
		entry->is_being_made = false;
	}
	pthread_mutex_unlock(&cache->lock);
}

int query_cache_run(const struct operation *operation, struct operation_call *call,
		    const void *request, void *result, struct error *err)
{
	double start = clock_read(CLOCK_THREAD_CPUTIME_ID);
	int64_t cursor;
	int ret = photos_cursor(call->ctx->catalog, &cursor, err);

	if (ret)
		return ret;
	if (recall(operation, call, cursor, result))
		return call->pool->failed ? error_memory(err) : 0;
	ret = operation->run(call, request, result, err);
	keep(call->host->query_cache, operation, cursor, ret ? NULL : result,
	     clock_read(CLOCK_THREAD_CPUTIME_ID) - start);
	return ret;
}
