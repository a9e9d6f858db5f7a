/* SPDX-License-Identifier: MIT */
/*
 * The operation that scores labelled photos with a head, which is not taught their labels. Its
 * records are struct scored_photo, from which ops/teach/evaluation.h computes the figures.
 */
#pragma once

#include "ops/teach/label_source.h"

struct eval_request {
	struct label_source labels;
	const char *head;
	int version; /* 0 for the one that serves */
	size_t top; /* classes to rank for each photo, if it gets fewer labels than that */
};

/* The version that has scored some photos. Each store may have its own. */
struct scoring_head {
	bool independent;
	struct class_name *classes;
	size_t class_count;
	uint32_t *scored; /* the classes whose scores are sent: at least all that a label names */
	size_t scored_count;
};

struct scored_photo {
	const struct scoring_head *head; /* for this and the later records; only the first has it */
	const char *path;
	struct word_list labels; /* that it ought to get */
	bool right; /* the best class is one of those, or of a copy's */
	bool taught; /* to this head */

	struct label *ranked; /* at least one, best first */
	size_t ranked_count;
	size_t given; /* how many of those the head gives it */

	float *scores; /* by the head's @scored */
	size_t score_count;
};

struct eval_result {
	int version; /* of the head; once merged, -1 if the stores serve different ones */
	uint64_t refused;
};

/* In a command, the model must be open already. */
extern const struct operation eval_operation;

/* Whether an evaluation of @head asks about this label. */
bool eval_covers(const char *head, const struct label_item *item);
