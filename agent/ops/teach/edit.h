/* SPDX-License-Identifier: MIT */
/* The operation that mends taught labels on all photos at once, as one batch. */
#pragma once

#include "ops/teach/teach.h"

/* Deferred requests store these numbers. */
enum edit_action {
	EDIT_UNDO,
	EDIT_RENAME, /* as EDIT_MERGE, once the sender has seen that the new name is free */
	EDIT_MERGE,
	EDIT_REMOVE,
	EDIT_REMOVE_HEAD,
};

#define EDIT_LABELS_LIMIT 1000

struct edit_request {
	enum edit_action action;
	const char *head; /* NULL only to undo */
	struct word_list labels;
	const char *into; /* to rename or merge; else NULL */
	int64_t target; /* the time of the batch to undo */
	struct label_batch batch;
};

struct edit_result {
	struct batch_counts counts;
	uint64_t kept; /* changes that were not undone, since later ones had overtaken them */
	int64_t versions; /* that were removed */
	int64_t batch; /* its number, or 0 if nothing has changed */
	struct word_list trained_heads; /* whose serving versions still predict as before */
};

extern const struct operation edit_operation;

/* What a catalog has of the things that a struct edit_request names. */
struct edit_survey {
	bool has_head, has_into;
	struct word_list labels;
};

extern const struct operation edit_survey_operation;

/* Such as "labels rename". */
const char *edit_command(enum edit_action action);
