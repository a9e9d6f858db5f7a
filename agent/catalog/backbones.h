/* SPDX-License-Identifier: MIT */
/*
 * A backbone stands for everything that shapes features: those of
 * different backbones never mix. The default is the one that was adopted last.
 */
#pragma once

#include <limits.h>

#include "base/digest.h"
#include "base/preprocess.h"
#include "base/bytes.h"
#include "catalog/catalog.h"

struct backbone {
	int64_t id;
	struct digest key;
	char model[PATH_MAX];
	enum fit fit; /* as the user chose it, so perhaps FIT_DEFAULT */
	bool int8;
	struct copy_use copies;
	struct digest origin; /* the key that it would have in fp32, and reading originals */
	size_t feature_count;
	int64_t slots; /* records in its segments, wanted or not */
	int64_t adopted; /* the sequence number at which it became the default, or 0 */
};

/* See catalog/activation_caches.h. */
static inline bool backbone_is_cache(const struct backbone *backbone)
{
	return !*backbone->model;
}

/*
 * Every backbone, for the caller to free: the default first, then earlier defaults, and caches
 * last.
 */
int backbones_list(struct catalog *catalog, struct backbone **backbones, size_t *count,
		   struct error *err);

/* These return 1 if there is one, and 0 if not. */
int backbone_find(struct catalog *catalog, struct backbone *backbone, const struct digest *key,
		  struct error *err);
int backbone_find_default(struct catalog *catalog, struct backbone *backbone, struct error *err);

/*
 * Among those with @origin, find the one adopted last, or else the one with the most features. A
 * @design leaves out those that do not read its copies.
 */
int backbone_find_kin(struct catalog *catalog, struct backbone *backbone,
		      const struct digest *origin, const struct copy_design *design,
		      struct error *err);

/*
 * Add the backbone unless its key is known, make it the default if @adopt, and fill in its id.
 * It is safe from "gc" while this connection stays open. Needs a write transaction.
 */
int backbone_store(struct catalog *catalog, struct backbone *backbone, bool adopt,
		   struct error *err);

/* For a backbone that was just stored. @origin is the key that it would have in fp32. */
int backbone_store_calibration(struct catalog *catalog, const struct backbone *backbone,
			       const struct digest *origin, struct slice calibration,
			       struct error *err);

/*
 * Load that of the int8 backbone whose key or fp32 key is @key, the last adopted first. Returns 1
 * or 0.
 */
int backbone_load_calibration(struct catalog *catalog, const struct digest *key,
			      struct bytes *calibration, struct error *err);

/* The key of the backbone that has this calibration. Returns zero or a negative errno. */
int backbone_int8_key(struct digest *key, const struct digest *origin, struct slice calibration);

/* How many distinct photos have its features, and how many lack them. */
int backbone_coverage(struct catalog *catalog, int64_t backbone, int64_t *covered, int64_t *stale,
		      struct error *err);
