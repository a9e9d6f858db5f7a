/* SPDX-License-Identifier: MIT */
/*
 * Filling the cache of a split's activations, and that of a tuned suffix's features. Each content
 * starts from the nearest that it has: its own record, its activations in fp16, its compact copy,
 * or its photo. For one thread.
 */
#pragma once

#include "catalog/activation_caches.h"
#include "infer/frozen_prefix.h"
#include "infer/tuned_suffix.h"
#include "ingest/photo_bytes.h"

/* The caller sets the fields up to @afresh that it needs, and zeroes the rest. */
struct cache_fill {
	const struct catalog_context *ctx;
	const struct thread_pool *pool;
	const struct split *split;
	struct tuned_suffix *suffix; /* started; or NULL for activations alone */

	/* Optional, without a suffix. The calling thread gives it each content's activations. */
	void (*deliver)(struct cache_fill *fill, int64_t content, const half *record);
	bool afresh; /* with @deliver: the cache is neither read nor filled */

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
int cache_fill_run(struct cache_fill *fill, const int64_t *contents, size_t count,
		   struct error *err);
void cache_fill_release(struct cache_fill *fill);
