/* SPDX-License-Identifier: MIT */
/*
 * What an agent keeps in memory so that a large catalog is quick to browse. Any threads may share
 * it.
 */
#pragma once

#include "image/thumbnail.h"
#include "search/likeness_codes.h"

struct operation;
struct operation_call;

struct query_cache {
	pthread_mutex_t lock; /* guards the results */
	struct cached_result *results;
	size_t result_count;
	struct sketches sketches;
	struct thumbnailer thumbnailer;
};

void query_cache_init(struct query_cache *query_cache, const struct decode_settings *limits);
void query_cache_release(struct query_cache *query_cache);

/*
 * Run an operation, or copy its last result if the catalog has not changed since. One that is quick
 * is always fresh. A slow one may lag, so that running it takes at most a tenth of the time.
 */
int query_cache_run(const struct operation *operation, struct operation_call *call,
		    const void *request, void *result, struct error *err);
