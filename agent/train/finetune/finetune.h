/* SPDX-License-Identifier: MIT */
/*
 * Fine-tuning: training the blocks from a split on, together with the head. The first fold is never
 * learned from, since training again with it would take as long again. So the validation weights
 * are also the final ones.
 */
#pragma once

#include "train/compression/compress.h"
#include "train/data/method.h"
#include "train/data/session.h"
#include "train/eval/gate.h"
#include "train/finetune/recipe.h"
#include "train/linear/fit.h"

struct finetune_task {
	struct training_session *session; /* whose shards have delivered their examples */
	const struct catalog_context *ctx; /* the solver's, with its model loaded */
	const struct backbone *backbone;
	const struct thread_pool *pool;

	const char *head;
	const char *job; /* or NULL; its checkpoint holds even if the examples change */
	enum method method;
	enum compression compression;
	uint64_t seed;
	const struct recipe *recipe;
	const struct layout *layout;
	struct copy_design copies; /* as in struct split */

	const struct serving_version *serving;
	bool drops_classes; /* that the serving version has */

	/* They end with one fold, and the tuned suffix's features. Unreadable ones are dropped. */
	struct examples *examples;
	struct sums *sums; /* as fit_examples() takes them */

	/* For the results, which the caller releases after a failure too. */
	struct fitted *fit; /* the calibrated head */
	struct bytes *suffix; /* packed */
};

struct finetune_report {
	uint64_t steps, resumed_steps; /* the latter were in a checkpoint */
	uint64_t activation_bytes; /* that the shards sent */
	size_t gradient_bytes; /* that one replica sends in a step */
	double learning_rate, stepping_seconds;
};

int finetune(const struct finetune_task *task, struct finetune_report *report, struct error *err);
