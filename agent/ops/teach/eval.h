/* SPDX-License-Identifier: MIT */
/* The operation that measures a head against labels, which it is not taught. */
#pragma once

#include "ops/teach/label_source.h"
#include "train/eval/tally.h"

struct eval_request {
	struct label_source labels;
	const char *head;
};

struct eval_result {
	int version; /* of the head; once merged, -1 if the stores serve different ones */
	struct class_name *names; /* the tally's classes, and then others that were predicted */
	size_t name_count;
	struct tally tally;
	uint64_t abstained, refused;
};

/* In a command, the model must be open already. */
extern const struct operation eval_operation;

/* Whether an evaluation of @head asks about this label. */
bool eval_covers(const char *head, const struct label_item *item);
