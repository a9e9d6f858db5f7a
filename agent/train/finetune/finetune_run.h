/* SPDX-License-Identifier: MIT */
/* The solver's side of a deep training. For agent/train/deep/ alone. */
#pragma once

#include "infer/split.h"
#include "train/finetune/batches.h"
#include "train/finetune/stage.h"
#include "train/training_run.h"

/* Beside the numbers of shards. */
#define THE_SOLVER SIZE_MAX
#define EVERY_SHARD (SIZE_MAX - 1)

/* A stage, and where its weights lie among all. */
struct post {
	size_t holder;
	size_t first, size;
	struct stage_settings settings;
};

struct finetune_run {
	struct training_run *training_run;
	const struct recipe *recipe;
	const struct layout *layout;
	struct error *err;

	struct hyperparameters hyperparameters;
	struct split split;
	struct batches batches;
	uint64_t step; /* the next */

	struct stage *own;
	struct post posts[STAGE_LIMIT];
	int post_count;
	size_t size; /* of all weights */

	/* The placement's. */
	struct activation_cache *activation_cache;
	struct gradient_codec *gradient_codec;
	struct bytes sum; /* of the last step's gradients */
};

struct placement {
	int (*start)(struct finetune_run *finetune_run); /* with no stage yet */
	int (*step)(struct finetune_run *finetune_run, double *loss); /* adds to it */
};

/* One stage on the tuner is a pipeline too. */
extern const struct placement pipeline_placement, copies_placement;

/* Of all trained blocks, with one slot. */
struct stage_settings finetune_run_settings(const struct finetune_run *finetune_run,
					    enum stage_duty duty);

/* Tell the shards the hyperparameters and the split. They give up any stage. */
int finetune_run_enrol(struct finetune_run *finetune_run);

/*
 * Have @holder make a stage, whose weights follow the last one's unless it has the split's block.
 */
int finetune_run_add_post(struct finetune_run *finetune_run, size_t holder,
			  struct stage_settings settings);
void finetune_run_leave_posts(struct finetune_run *finetune_run);

/*
 * This takes over @fields. @answer, if it is wanted, must have @size bytes; either way, release it.
 */
int finetune_run_ask(struct finetune_run *finetune_run, size_t holder, json_t *fields,
		     struct slice data, size_t size, struct message *answer, struct error *err);

/* Some of one of the stages' arrays, wherever it is. */
int finetune_run_get(struct finetune_run *finetune_run, int array, size_t first, float *values,
		     size_t count);
int finetune_run_put(struct finetune_run *finetune_run, int array, size_t first,
		     const float *values, size_t count);

/*
 * Ask the shards for the "records" or the "features" of the examples at @indices. @keep gets each
 * that any has.
 */
typedef int record_keeper(void *context, size_t index, const half *record, struct error *err);
int finetune_run_fetch(struct finetune_run *finetune_run, const char *kind,
		       const struct coding *coding, const size_t *indices, size_t count,
		       record_keeper *keep, void *context, struct error *err);
