/* SPDX-License-Identifier: MIT */
/*
 * The history of teaching. Each command or request that changes taught labels is a batch, and keeps
 * the earlier state of all that it changed, so that it can be undone.
 */
#pragma once

#include "base/memory_pool.h"
#include "catalog/taught_labels.h"

#define AUTHOR_SIZE 128

/* The history keeps this many batches, but for the newest few only this many changes in all. */
#define BATCHES_KEPT 1000
#define BATCHES_ALWAYS_KEPT 10
#define CHANGES_KEPT 1000000

/*
 * In a cluster the sender chooses the time and the number, so they are the same on every store.
 * The time identifies a batch. A store that is taught by itself may repeat another's number.
 */
struct label_batch {
	int64_t time; /* in microseconds since 1970 */
	int64_t number;
	char author[AUTHOR_SIZE]; /* such as "user root" or "token phone" */
};

/* The present time, as batches have it. */
int64_t batch_now(void);

/* The highest number that a batch here has ever had. */
int batches_last_number(struct catalog *catalog, int64_t *number, struct error *err);

/*
 * Start a write transaction that records its changes to taught labels and to chosen kinds. If
 * @batch has no time, it gets one and the next number. If it is in the history already, this adds
 * to it. On failure too, call batch_end().
 */
int batch_begin(struct catalog *catalog, struct label_batch *batch, const char *command,
		struct error *err);

/* As catalog_end(). A batch that has changed nothing is not kept, and its number becomes 0. */
int batch_end(struct catalog *catalog, struct label_batch *batch, int status, struct error *err);

/* Paths that hold no photo any more count too, but a photo's earlier edits do not. */
struct batch_counts {
	uint64_t taught, removed;
};

#define BATCH_NAMES_LIMIT 5

struct batch_summary {
	struct label_batch batch;
	char command[32];
	int64_t undoes; /* the number of the batch that it took back, or 0 */
	bool undone;
	struct batch_counts counts;
	struct word_list heads, labels; /* the first few of each */
};

/* Which batches to list. Zeros select all. */
struct batch_filter {
	const char *head;
	int64_t number;
	bool next_to_undo; /* only those that are in force, and are no undoing themselves */
	int64_t limit;
};

/* Newest first, in @pool. Needs a snapshot. */
int batches_list(struct catalog *catalog, const struct batch_filter *filter,
		 struct batch_summary **batches, size_t *count, struct memory_pool *pool,
		 struct error *err);

/* The number of the batch with this time, or 0 if the history has dropped it. */
int batch_find_number(struct catalog *catalog, int64_t time, int64_t *number, struct error *err);

/* The rest need a write transaction. */

/*
 * For a batch that has not gone through taught_add() and taught_remove(): count its changes for
 * each head, mark its photos as changed, and fill in @counts.
 */
int batch_count_changes(struct catalog *catalog, const struct label_batch *batch,
			struct batch_counts *counts, struct error *err);

/* Add the names of the heads that @batch has changed, and that have a serving version. */
int batch_list_trained_heads(struct catalog *catalog, const struct label_batch *batch,
			     struct word_list *heads, struct memory_pool *pool, struct error *err);

/* Drop the batches whose photos have all been erased. */
int batches_drop_empty(struct catalog *catalog, struct error *err);
