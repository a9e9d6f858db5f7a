/* SPDX-License-Identifier: MIT */
/*
 * A cache holds what deep heads need of each photo: its activations at a split, or its features
 * after a tuned suffix. Another holds the regions that come with an image-text model's features.
 * It is a backbone that no model names, so catalog/features.h reads it, and "forget" erases it.
 */
#pragma once

#include "catalog/features.h"

/*
 * Find or make a cache with records of @size halves. "gc" spares it while this connection is open.
 */
int cache_open(struct catalog *catalog, struct backbone *cache, const struct digest *key,
	       size_t size, struct error *err);

/* The cache of a backbone's regions has its key with every bit flipped, and the reverse. */
struct digest regions_key(const struct digest *key);

/* If @backbone has no regions, the id of @cache is 0. */
int regions_find(struct catalog *catalog, struct backbone *cache, const struct backbone *backbone,
		 struct error *err);

/* As features_read(), but a damaged record counts as absent. So do all of a cache whose id is 0. */
int cache_read(struct catalog *catalog, const struct backbone *cache, int64_t content,
	       const half **record, struct error *err);

/* Store a record, replacing any earlier one. This and cache_open() need a write transaction. */
int cache_store(struct catalog *catalog, const struct backbone *cache, int64_t content,
		const half *record, struct error *err);

/* The bytes that a new cache may grow to. */
uint64_t cache_room(const struct catalog *catalog);

/* Whether the disk has room for another record that could be computed again instead. */
bool cache_has_room(const struct catalog *catalog, const struct backbone *cache);

/* Where a deep training of @head keeps its checkpoint. */
int checkpoint_path(char path[PATH_MAX], const struct catalog *catalog, const char *head,
		    struct error *err);

/* Remove the checkpoint of @head, or all if that is NULL, including half-written ones. */
int checkpoints_remove(const struct catalog *catalog, const char *head, struct error *err);
