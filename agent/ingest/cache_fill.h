/* SPDX-License-Identifier: MIT */
/*
 * Filling the caches of a split, and of a tuned suffix behind it. Each content takes the shortest
 * way: from its own record, from its activations in fp16, or from its photo or that one's copy. For
 * one thread.
 */
#pragma once

#include "catalog/activation_caches.h"
#include "infer/frozen_prefix.h"
#include "infer/tuned_suffix.h"
#include "ingest/photo_bytes.h"

/* Starts zeroed, but for the first four, and perhaps the next two. */
struct cache_fill {
	const struct catalog_context *ctx;
	const struct thread_pool *pool;
	const struct split *split;
	struct tuned_suffix *suffix; /* started; or NULL for activations alone */

	/*
	 * If set, it gets each content's activations, on the calling thread; there is then no tuned
	 * suffix.
	 */
	void (*deliver)(struct cache_fill *refill, int64_t content, const half *record);
	bool afresh; /* for that alone: the cache is neither read nor filled */

	struct backbone activations, features; /* the caches, after a run */
	uint64_t computed, bytes_read; /* of photos */
	uint64_t unreadable;
	struct error problem; /* with the first of those */

	struct frozen_prefix *prefix;
};

/*
 * It commits as it goes, and no transaction may be open. With a tuned suffix or a delivery,
 * activations are kept only while there is room. Afterwards the cache lacks those contents whose
 * photos are gone or unreadable.
 */
int cache_fill_run(struct cache_fill *refill, const int64_t *contents, size_t count,
		   struct error *err);
void cache_fill_release(struct cache_fill *refill);
