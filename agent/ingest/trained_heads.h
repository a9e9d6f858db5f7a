/* SPDX-License-Identifier: MIT */
/* Heads whose weights are in the catalog, loaded and applied: trained ones, and the vocabulary. */
#pragma once

#include "base/thread_pool.h"
#include "catalog/activation_caches.h"
#include "catalog/predictions.h"
#include "catalog/head_versions.h"
#include "infer/extractor.h"
#include "ingest/context.h"

struct trained_head {
	struct stored_head stored;
	struct head head;
	bool deep; /* it reads the features of its own tuned suffix, and not the backbone's */
	struct cache_keys keys; /* if so */
};

/* A @version of 0 is the serving one. Returns 1, or 0 if there is none. Either way, release it. */
int trained_load(struct trained_head *trained, struct catalog *catalog,
		 const struct backbone *backbone, const char *name, int version, struct error *err);
void trained_release(struct trained_head *trained);

/* Fill in @head's weights and bias from PART_WEIGHTS or PART_TRIAL. Its sizes are set already. */
int trained_load_weights(struct head *head, struct catalog *catalog, int64_t id, enum part part,
			 struct error *err);

/*
 * Have *@suffixes, which starts as NULL, be those that serve now. It stays NULL if no head is deep.
 * Give it to suffixes_return() in the end.
 */
int suffixes_follow(struct serving_suffixes **suffixes, struct labeller *labeller,
		    struct catalog *catalog, struct error *err);

/* Unpack and start the suffix of the version @id of a head. On failure too, release it. */
int suffix_load(struct tuned_suffix *suffix, const struct model *model, struct catalog *catalog,
		int64_t id, struct error *err);

/* Change @backbone to the one whose features the head reads. Its id is 0 if there is none. */
int trained_find_features(const struct trained_head *trained, struct catalog *catalog,
			  struct backbone *backbone, struct error *err);

/* From the cache that regions_find() gives. They last until the catalog is next used. */
int regions_read(struct regions *regions, struct catalog *catalog, const struct backbone *cache,
		 int64_t content, struct error *err);

/* For a computed @photo. Returns 1, or 0 if the head is deep and its suffix has not run on it. */
int trained_predict(const struct trained_head *trained, const struct inference_request *photo,
		    struct prediction *prediction, struct error *err);

/* The heads that serve for one backbone. It starts zeroed. */
struct serving_heads {
	struct trained_head *heads;
	size_t count;
	int64_t generation;
};

/* Within a transaction: load them again if any has changed. */
int serving_heads_refresh(struct serving_heads *serving, struct catalog *catalog,
			  const struct backbone *backbone, struct error *err);
void serving_heads_release(struct serving_heads *serving);

struct relabelling {
	struct thread_pool pool;
	/* May be NULL. It gets the thread pool's context. */
	void (*progress)(void *context, uint64_t done, uint64_t total);

	/* These add up over calls. The last three count photos that deep heads needed. */
	uint64_t relabelled, damaged;
	uint64_t computed, bytes_read, unreadable;
};

/*
 * Give the serving version's labels to every photo that lacks them, committing as it goes. If
 * another version begins to serve meanwhile, it starts again with that. Only a deep head needs more
 * of @ctx than its catalog, and without a labeller fails with ERROR_NEEDS_MODEL.
 */
#define ERROR_NEEDS_MODEL (-ENOPKG)
int relabel(const struct catalog_context *ctx, const struct backbone *backbone, const char *name,
	    struct relabelling *relabelling, struct error *err);
