/* SPDX-License-Identifier: MIT */
/*
 * Training a new version of a head on a session's shards. Every method takes the same steps, which
 * training_run.h lists.
 */
#pragma once

#include "train/data/call_shards.h"
#include "train/eval/gate.h"
#include "train/head_version.h"
#include "train/options/options.h"

/* Whether the method goes with the split, or with the lack of one. */
int train_check_method(enum method method, const struct recipe *recipe, struct error *err);

struct train_report {
	struct head_version head_version;
	struct gate_counts counts; /* of the held-out examples */
	double *coverage; /* as in struct tag_training; NULL for classes */
	struct error objection; /* why it should not serve; empty if it may */
	bool published;
	const char *chosen; /* why the planner chose the method, or NULL */
	size_t lacking, several, contrast; /* as in struct examples */
	size_t repeated; /* photos that were taught on several stores, and counted once */
	size_t dropped_classes; /* that the serving version has */
	size_t steps; /* of gradients */
	size_t payload; /* the bytes of one shard's gradient */

	/* With a split. */
	const struct block *blocks; /* the model's; NULL without one */
	struct layout layout;
	int coding;
	struct finetune_report finetune;
	uint64_t computed, bytes_read; /* of the photos that the shards needed */
};

/*
 * Train on shards that have just been opened, and judge the result against the version that serves
 * in @catalog. It stores nothing. Once it has succeeded, every shard is finished. @report starts
 * zeroed; on failure too, release it.
 */
int train_session(struct train_report *report, struct training_session *session,
		  struct catalog *catalog, const struct backbone *backbone,
		  const struct train_options *options, struct error *err);

void train_report_release(struct train_report *report);

/* How many classes a training would have, of shards that have just been opened. */
int train_count_classes(size_t *count, struct training_session *session, struct error *err);
