/* SPDX-License-Identifier: MIT */
/*
 * Fine-tuning: training the blocks from a split on, together with the head. This is the solver's
 * state meanwhile, and its calls to the stages.
 */
#pragma once

#include "infer/split.h"
#include "train/data/call_shards.h"
#include "train/eval/gate.h"
#include "train/finetune/batches.h"
#include "train/finetune/messages.h"
#include "train/linear/fit.h"
#include "train/options/options.h"

/* The holder of a stage is a shard's number, or one of these. */
#define THE_SOLVER SIZE_MAX
#define EVERY_SHARD (SIZE_MAX - 1)

struct placed_stage {
	size_t holder;
	size_t first, size; /* of its weights, among those of all stages */
	struct stage_settings settings;
};

struct finetune_run {
	/* The caller of finetune() sets these, and zeroes the rest. */
	struct training_session *session; /* whose shards have delivered their examples */
	struct catalog *catalog; /* the solver's */
	const struct backbone *backbone;
	const struct train_options *options;
	const struct serving_version *serving;
	struct sums *sums; /* as fit_examples() takes them */

	/* They end with one fold, and the tuned suffix's features. Unreadable ones are dropped. */
	struct examples *examples;

	/* For the results, which the caller releases after a failure too. */
	struct fitted *fit; /* the calibrated head */
	struct bytes *suffix; /* packed */
	struct finetune_report *report;

	struct memory_pool memory;
	struct hyperparameters hyperparameters;
	struct split split;
	struct batches batches;
	uint64_t step; /* the next */

	struct shard solver; /* it has no examples, and only holds the solver's own stage */
	struct placed_stage stages[STAGE_LIMIT];
	int stage_count;
	size_t size; /* of all weights */

	/* These belong to the placement. */
	struct activation_cache *activation_cache;
	struct bytes last_sum; /* the last step's gradients, compressed */
};

/*
 * The first fold is never learned from, since training again with it would take as long again. So
 * the validation weights are also the final ones.
 */
int finetune(struct finetune_run *run, struct error *err);

/*
 * A way to divide the steps among hosts. finetune.c has one for each method. The warm start, the
 * batches, the checkpoints and the evaluation are the same for all.
 */
struct placement {
	/* Add the stages. Their weights are written afterwards. */
	int (*start)(struct finetune_run *run, struct error *err);

	/* Learn from the examples at @indices, and add their mean loss to *@loss. */
	int (*step)(struct finetune_run *run, const size_t *indices, size_t count, double *loss,
		    struct error *err);
};

/* A single stage on the solver is a pipeline too. */
extern const struct placement pipeline_placement, data_parallel_placement;

/* For a stage that has all trained blocks, and one slot. */
struct stage_settings finetune_run_settings(const struct finetune_run *run, enum stage_role role);

/* Unless the stage starts at the split, its weights follow those of the last to be added. */
int finetune_run_add_stage(struct finetune_run *run, size_t holder, struct stage_settings settings,
			   struct error *err);
void finetune_run_drop_stages(struct finetune_run *run);

/*
 * Threads may call it at once, for different holders. @reply is NULL if @op has no result, and else
 * has room for exactly as many values as that must have.
 */
int finetune_run_call(struct finetune_run *run, size_t holder, const struct shard_op *op,
		      const void *request, struct stage_output *reply, struct error *err);

/* By stage_read_op or stage_write_op, copy part of an array that the stages hold between them. */
int finetune_run_copy(struct finetune_run *run, const struct shard_op *op, int array, size_t first,
		      float *values, size_t count, struct error *err);

/* Asks the shards for records, in the @coding that they now give. */
struct record_fetch {
	const struct coding *coding;
	/* Gets each record that any shard has. */
	int (*keep)(void *context, size_t index, const half *record, struct error *err);
	void *context;
	uint64_t bytes; /* grows by what was received */
};

int finetune_run_fetch(const struct finetune_run *run, struct record_fetch *fetch,
		       const size_t *indices, size_t count, struct error *err);
