/* SPDX-License-Identifier: MIT */
/* The solver's state during a fine-tuning, and its calls to the stages. For this folder alone. */
#pragma once

#include "infer/split.h"
#include "train/finetune/batches.h"
#include "train/finetune/finetune.h"
#include "train/finetune/messages.h"

/* The holder of a stage is a shard's number, or one of these. */
#define THE_SOLVER SIZE_MAX
#define EVERY_SHARD (SIZE_MAX - 1)

struct placed_stage {
	size_t holder;
	size_t first, size; /* of its weights, among those of all stages */
	struct stage_settings settings;
};

struct finetune_run {
	const struct finetune_task *task;
	struct finetune_report *report;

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
	struct gradient_codec *codec;
	struct bytes last_sum; /* the last step's gradients, compressed */
};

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

/* Where the struct stage_output of a call goes. It must have exactly @count values. */
struct stage_reply {
	float *values;
	size_t count;
	double loss;
};

/* @reply is NULL if @op has no result. Threads may call it at once, for different holders. */
int finetune_run_call(struct finetune_run *run, size_t holder, const struct shard_op *op,
		      const void *request, struct stage_reply *reply, struct error *err);

/* Copy part of one of the arrays that the stages hold between them. See struct stage. */
int finetune_run_read(struct finetune_run *run, int array, size_t first, float *values,
		      size_t count, struct error *err);
int finetune_run_write(struct finetune_run *run, int array, size_t first, const float *values,
		       size_t count, struct error *err);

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
