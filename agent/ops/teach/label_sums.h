/* SPDX-License-Identifier: MIT */
/*
 * "label sums": what a catalog adds to the model by which taught labels are judged. Its records are
 * struct label_summand. See search/label_fit.h.
 */
#pragma once

#include "catalog/taught_labels.h"
#include "ops/operation.h"
#include "search/label_fit.h"

/* Each sample is the photos with the lowest digests, so that those of several stores merge. */
#define LABEL_SAMPLE_SIZE ((size_t)512)

/* The floats in all of a model's sums. Beyond that, the rarest labels are left out. */
#define LABEL_SUMS_LIMIT ((size_t)8 << 20)

/* A head's taught labels, and the features to judge them by. */
struct examples_request {
	struct view_request view;
	const char *head;
	struct digest key; /* of the backbone */
};

extern const struct struct_type examples_request_type, label_sum_type;

enum summand_kind {
	SUMMAND_EXAMPLE, /* one of a sample of the head's examples */
	SUMMAND_PHOTO, /* one of a sample of all photos */
	SUMMAND_LABEL,
};

struct label_summand {
	enum summand_kind kind;
	struct digest digest; /* in a sample */
	struct label_sum sum; /* in a sample, of that one photo, with an empty label */
};

struct label_sums_result {
	enum head_kind kind;
	int64_t kind_chosen;
	uint64_t examples, several; /* photos that have a label, and more than one */
};

extern const struct operation label_sums_operation;

struct taught_example {
	int64_t content;
	struct digest digest;
	const char *label;
	bool negative;
};

struct example_list {
	struct view view;
	const struct backbone *backbone; /* NULL only if there are no @items */
	struct taught_example *items; /* by content; in the call's pool */
	size_t count;
	float *direction; /* of the photo that was last loaded */
};

/* Open a view, and list the labels that count. On failure too, call operation_close_view(). */
int example_list_open(struct example_list *list, struct operation_call *call,
		      const struct examples_request *request, struct error *err);

/* Set @list->direction. Returns 1, or 0 if @content has no sound features. */
int example_list_load(struct example_list *list, int64_t content, struct error *err);
