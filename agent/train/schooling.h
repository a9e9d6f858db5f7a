/* SPDX-License-Identifier: MIT */
/* The inside of one training, and its steps in a circle. For agent/train/ alone. */
#pragma once

#include "train/calibration.h"
#include "train/fit.h"
#include "train/train.h"

struct schooling {
	struct circle *circle; /* NULL if the examples are all here */
	struct catalog *catalog;
	const struct backbone *backbone;
	const struct train_options *options;
	struct train_report *report;
	struct error *err;

	/* With statistics and gradients it has the classes and the counts, and no items. */
	struct examples examples;
	size_t count, held_out;
	uint64_t *strata, *share_counts;
	json_t *expected; /* see train/coverage.h */

	struct rival rival;
	struct contest contest;
	struct sums sums; /* of all examples, if they could be made as those arrived */
	struct fitted fit;
};

static inline size_t schooling_size(const struct schooling *schooling)
{
	return schooling->examples.head.class_count * examples_width(&schooling->examples);
}

/* Ask a question whose takers have the schooling for their context. */
static inline int schooling_ask(struct schooling *schooling, struct question question)
{
	question.context = question.context ?: schooling;
	return circle_ask(schooling->circle, &question, schooling->err);
}

static inline bool leaves_examples_in_place(const struct train_options *options)
{
	return !options->recipe.split &&
		(options->method == METHOD_STATISTICS || options->method == METHOD_GRADIENTS);
}

/* Have each photo count once, agree on the classes, and count the examples. */
int census_take(struct schooling *schooling);

/* Have the shares hold out a fold of their own. */
int census_divide(struct schooling *schooling);

/* Bring the examples here, as features or as photos. */
int collect_examples(struct schooling *schooling);

/* Each fills the fit's weights and trial, which are allocated, and leaves them uncalibrated. */
int solve_from_statistics(struct schooling *schooling);
int solve_by_gradients(struct schooling *schooling);

/* Once the examples are here and divided: fill the fit and the edition's tail, and renew their features. */
int tune_deeply(struct schooling *schooling);

/* On the shares' held-out examples: calibrate the fit from @start, and fill the tally, contest and prototypes. */
int assess_in_circle(struct schooling *schooling, struct calibration start);
