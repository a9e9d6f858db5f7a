/* SPDX-License-Identifier: MIT */
/*
 * A shard is one catalog's part in a training. It holds that catalog's examples, and runs
 * operations on them for a solver. The solver may be on another host, so no request is trusted.
 * train/shard_table.c lists all operations. A shard is for one thread at a time.
 */
#pragma once

#include "base/memory_pool.h"
#include "base/struct_type.h"
#include "base/thread_pool.h"
#include "catalog/taught_labels.h"
#include "ingest/context.h"
#include "train/data/examples.h"

/* A shard goes through these in order, and may skip some. */
enum shard_state {
	SHARD_LISTED, /* it has its taught labels */
	SHARD_FETCHED, /* and their features */
	SHARD_CLASSIFIED, /* its classes are those of the whole training */
	SHARD_HELD_OUT, /* it has held out a fold of its own */
	SHARD_SCORED, /* it has that fold's logits */
	/* The solver has its examples or their evaluation; fine-tuning runs here. */
	SHARD_DELIVERED,
	SHARD_FINISHED, /* its provenance is complete */
};

/* What one catalog put into a version. It is stored with the version, and starts zeroed. */
struct provenance {
	int64_t changes; /* to the head's taught labels, when they were listed */
	int64_t sequence; /* the catalog's cursor at that time */
	struct bytes learned, held_out; /* sorted ids of contents */
};

int provenance_list(struct provenance *provenance, const struct examples *examples,
		    struct error *err);
void provenance_release(struct provenance *provenance);

struct shard {
	/* The owner sets these. If @ctx cannot label, photos without features are left out. */
	struct catalog_context *ctx;
	const struct backbone *backbone;
	const struct thread_pool *pool;
	size_t memory; /* for features; any more stay on disk */
	double seconds_per_photo; /* as the backbone has lately run, or 0 */

	/*
	 * The caller of shard_run() sets these. An operation with a long result sends it in parts
	 * before it returns. A @part of NULL only finds out whether the solver is still there.
	 */
	int (*send_part)(void *context, const void *part, struct error *err);
	void *part_context;

	/* For results to point into. Both are emptied, and checked for failure, by shard_run(). */
	struct memory_pool result_memory;
	struct bytes packed;

	enum shard_state state;
	bool fetched;
	struct examples examples;
	struct word_list expected; /* see train/data/coverage.h */
	struct provenance provenance;
	enum head_kind kind; /* these two as in struct head_state */
	int64_t kind_chosen;
	struct memory_pool own_memory; /* has the next three */
	struct tag_shard *tags;
	float *logits; /* of the held-out examples, from the validation weights */
	struct sgd_worker *sgd_worker;
	struct finetune_worker *finetune_worker;
	struct stage *stage; /* the blocks that it fine-tunes, if any */
	uint64_t computed, bytes_read; /* of the photos that fine-tuning has needed */
};

struct shard_op {
	const char *name;

	/* NULL if there is none. Values from another host have been checked against these. */
	const struct struct_type *request, *result, *part;

	/* @result is zeroed. It may point into the shard, until the next operation starts. */
	int (*run)(struct shard *shard, const void *request, void *result, struct error *err);

	/* It runs in @state, or in any up to @latest, and moves the shard on to any @next. */
	enum shard_state state, latest, next;
};

/* After a failure, the shard can only be released. */
int shard_run(struct shard *shard, const struct shard_op *op, const void *request, void **result,
	      struct error *err);

/* A request or result that has an encoding of its own, such as a compressed gradient. */
struct packed {
	struct slice bytes; /* with no alignment */
};

struct hash_list {
	const uint64_t *hashes; /* of examples */
	size_t count;
};

extern const struct struct_type packed_type, hash_list_type;

/* Compute the features that examples lack, into the catalog. @report may be NULL. */
int shard_extract(struct shard *shard, row_report *report, void *context, struct error *err);

/* Add the path of one photo that holds the example's content to @paths, if there is any. */
int shard_find_photo(const struct shard *shard, const struct example *example,
		     struct word_list *paths, struct error *err);

/* For the planner: how many examples have no features yet, and the mean size of a photo. */
int shard_survey(struct shard *shard, size_t *lacking, double *photo_bytes, struct error *err);
