// SPDX-License-Identifier: MIT
#include "ops/query_cache.h"

#include "ops/label_counts.h"
#include "ops/summary.h"

void query_cache_init(struct query_cache *query_cache, const struct decode_settings *limits)
{
	*query_cache = (struct query_cache){
		.summary = { summary_make, PTHREAD_MUTEX_INITIALIZER },
		.inventory = { inventory_make, PTHREAD_MUTEX_INITIALIZER },
		.sketches = { PTHREAD_MUTEX_INITIALIZER },
		.thumbnailer = { *limits, PTHREAD_MUTEX_INITIALIZER },
	};
}

void query_cache_release(struct query_cache *query_cache)
{
	json_decref(query_cache->summary.value);
	json_decref(query_cache->inventory.value);
	sketches_release(&query_cache->sketches);
	thumbnailer_release(&query_cache->thumbnailer);
}
