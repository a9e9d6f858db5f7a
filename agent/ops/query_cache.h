/* SPDX-License-Identifier: MIT */
/* What an agent keeps in memory so that a large catalog is quick to browse. Any threads may share it. */
#pragma once

#include "image/thumbnail.h"
#include "search/likeness_codes.h"
#include "ops/cached_query.h"

struct query_cache {
	struct cached_query summary, inventory;
	struct sketches sketches;
	struct thumbnailer thumbnailer;
};

void query_cache_init(struct query_cache *query_cache, const struct decode_settings *limits);
void query_cache_release(struct query_cache *query_cache);
