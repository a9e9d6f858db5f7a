/* SPDX-License-Identifier: MIT */
/* The state of one training, and the steps that train.c takes in turn. For agent/train/ alone. */
#pragma once

#include "train/linear/calibration.h"
#include "train/linear/fit.h"
#include "train/train.h"

struct training_run {
	struct training_session *session;
	struct catalog *catalog; /* the solver's, which has the serving version */
	const struct backbone *backbone;
	const struct train_options *options;
	struct train_report *report;
	struct error *err;

	/* Until they are gathered, if ever, this has only the classes and the counts. */
	struct examples examples;
	size_t count, held_out; /* in all shards */
	uint64_t *strata; /* see examples_count_strata() */
	uint64_t *shard_counts; /* the most examples that each shard may yet report or send */
	struct word_list expected; /* see train/data/coverage.h */

	enum head_kind kind; /* the one that the shards agree on */
	int64_t kind_chosen;
	bool learns_tags; /* by train/tags/, whatever the method */

	struct serving_version serving_version;
	struct sums sums; /* of all examples, if they could be summed as they arrived */
	struct fitted fit;
};

static inline bool leaves_examples_in_place(const struct train_options *options)
{
	return !options->recipe.split &&
		(options->method == METHOD_STATISTICS || options->method == METHOD_GRADIENTS);
}

/* Whether the solver works on the local shard's own examples, which saves a copy of them. */
static inline bool borrows_examples(const struct training_run *run)
{
	return run->session->local && !run->options->recipe.split &&
		!leaves_examples_in_place(run->options);
}

/* Have each photo count once, agree on the classes and their kind, and count the examples. */
int survey_examples(struct training_run *run);

/* Bring the examples to the solver, as features or as photos. Then return any that it borrowed. */
int gather_examples(struct training_run *run);
void return_examples(struct training_run *run);

/* Choose the examples that the validation weights do not learn from. */
int hold_out_examples(struct training_run *run);

/* For examples left in place: fill the fit's two sets of weights, uncalibrated. */
int solve_from_statistics(struct training_run *run);

/* Fill the report's counts and prototypes. Weights from examples in place are calibrated too. */
int evaluate_held_out(struct training_run *run);

/* Have each shard record which of its examples were learned from, and which were held out. */
int finish_shards(struct training_run *run);

extern const struct shard_op list_hashes_op, drop_examples_op, fetch_features_op, list_labels_op,
	set_classes_op, send_features_op, send_photos_op, hold_out_op, sum_examples_op,
	score_held_out_op, measure_loss_op, sum_directions_op, evaluate_op, finish_op;
