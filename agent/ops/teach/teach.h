/* SPDX-License-Identifier: MIT */
/* The operation that stores users' labels, or takes them back. */
#pragma once

#include "catalog/teaching/batches.h"
#include "ops/teach/label_source.h"

/* The kind that a head gets if it has neither labels nor a chosen kind in a catalog. */
struct default_kind {
	char head[HEAD_NAME_SIZE];
	enum head_kind kind;
	bool inherited; /* from another store, so the head is not new */
};

struct teach_options {
	const char *head; /* for all labels; or NULL for their own, or else the default */
	const char *group; /* for labels that have none; or NULL */
	bool replace, negative, remove;
	bool keywords; /* several labels on one photo are nothing to remark on */
	enum head_kind kind; /* that the user has chosen for the heads of @defaults, if any */
	struct default_kind *defaults; /* one for each head of the whole batch */
	size_t default_count;
	struct label_batch batch;
};

struct teach_request {
	struct label_source labels;
	struct teach_options options;
};

struct teach_result {
	struct teach_counts {
		uint64_t taught, removed, unchanged, refused;
	} counts;
	int64_t batch; /* its number, or 0 if nothing has changed */
	struct word_list new_heads; /* those that have got their default kind */
};

extern const struct struct_type batch_type, teach_options_type, teach_counts_type,
	teach_result_type;
extern const struct operation teach_operation;

/* The head that @item is taught to. */
const char *teach_head_of(const struct teach_options *options, const struct label_item *item);

/* Store labels whose photos are in the catalog already, all in one transaction. */
int teach_labels(struct operation_call *call, struct label_list *list,
		 const struct teach_options *options, struct teach_result *result,
		 struct error *err);

/* Add one store's result to @total, whose heads go in @pool. */
void teach_result_add(struct teach_result *total, const struct teach_result *part,
		      struct memory_pool *pool);
