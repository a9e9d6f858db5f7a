/* SPDX-License-Identifier: MIT */
/* The inside of one training, and its steps in a training session. For agent/train/ alone. */
#pragma once

#include "train/linear/calibration.h"
#include "train/linear/fit.h"
#include "train/train.h"

struct training_run {
	struct training_session *session; /* NULL if the examples are all here */
	struct catalog *catalog;
	const struct backbone *backbone;
	const struct train_options *options;
	struct train_report *report;
	struct error *err;

	/* With statistics and gradients it has the classes and the counts, and no items. */
	struct examples examples;
	size_t count, held_out;
	uint64_t *strata, *shard_counts;
	json_t *expected; /* see train/data/coverage.h */

	struct serving_version serving_version;
	struct contest contest;
	struct sums sums; /* of all examples, if they could be made as those arrived */
	struct fitted fit;
};

static inline size_t training_run_size(const struct training_run *training_run)
{
	return training_run->examples.head.class_count * examples_width(&training_run->examples);
}

/* Ask a question whose takers have the training run for their context. */
static inline int training_run_ask(struct training_run *training_run, struct question question)
{
	question.context = question.context ?: training_run;
	return session_ask(training_run->session, &question, training_run->err);
}

static inline bool leaves_examples_in_place(const struct train_options *options)
{
	return !options->recipe.split &&
		(options->method == METHOD_STATISTICS || options->method == METHOD_GRADIENTS);
}

/* Have each photo count once, agree on the classes, and count the examples. */
int census_take(struct training_run *training_run);

/* Have the shards hold out a fold of their own. */
int census_divide(struct training_run *training_run);

/* Bring the examples here, as features or as photos. */
int collect_examples(struct training_run *training_run);

/* Each fills the fit's weights and trial, which are allocated, and leaves them uncalibrated. */
int solve_from_statistics(struct training_run *training_run);
int solve_by_gradients(struct training_run *training_run);

/* Once the examples are here and divided: fill the fit and the head version's tuned suffix, and renew their features. */
int tune_deeply(struct training_run *training_run);

/* On the shards' held-out examples: calibrate the fit from @start, and fill the tally, contest and prototypes. */
int assess_in_session(struct training_run *training_run, struct calibration start);
