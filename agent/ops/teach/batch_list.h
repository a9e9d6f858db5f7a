/* SPDX-License-Identifier: MIT */
/* The operations that read the history of teaching. */
#pragma once

#include "ops/teach/teach.h"

/* Newest first. The parts that several stores have of one batch are added up. */
struct batch_list {
	struct batch_summary *batches;
	size_t count;
};

/* Its request is a struct batch_filter. */
extern const struct operation batch_list_operation;

/* As users see them. NULL for want of memory. */
json_t *batch_list_describe(const struct batch_list *list);

struct origins_request {
	const char *head; /* or NULL for all */
	struct word_list paths;
};

/* Where one of a photo's taught labels came from. */
struct label_origin_record {
	const char *path, *head, *label;
	bool negative;
	struct label_batch batch; /* its number is 0 once the history has dropped it */
};

/* It sends a record for each label of the photos at the paths. */
extern const struct operation origins_operation;

/* The fields "batch", "time" and "by", each null if it is not known. NULL for want of memory. */
json_t *batch_describe(const struct label_batch *batch);
