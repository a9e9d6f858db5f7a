/* SPDX-License-Identifier: MIT */
/*
 * How a fine-tuning is to run: as the user asks for it, as the planner lays it out, and as every
 * host is told; and how it went.
 */
#pragma once

#include "base/struct_type.h"
#include "infer/activation_coding.h"
#include "model/graph/graph.h"

#define BATCH_LIMIT 4096
#define STAGE_LIMIT 8
#define STEP_LIMIT ((int64_t)1 << 40)
#define EPOCH_LIMIT 1000

#define SPLIT_AUTO "auto"

enum optimizer {
	OPTIMIZER_ADAMW,
	OPTIMIZER_SGD,
	OPTIMIZER_COUNT
};

enum schedule {
	SCHEDULE_1F1B, /* one forward, one backward */
	SCHEDULE_GPIPE, /* all forwards first */
	SCHEDULE_COUNT
};

#define OPTIMIZER_CHOICES "adamw|sgd"
#define SCHEDULE_CHOICES "1f1b|gpipe"

struct recipe {
	const char *split; /* a block, or SPLIT_AUTO; NULL for the head alone */
	int coding, optimizer, schedule;
	int64_t epochs, batch;
	double weight_decay;

	/* For each of these, 0 leaves the choice to NDPipe. */
	double learning_rate;
	int64_t steps, micro_batch, stages, checkpoint_steps;
	int64_t memory; /* on each host */
};

#define DEFAULT_RECIPE ((struct recipe){ .epochs = 3, .batch = 32, .weight_decay = 0.01 })

extern const struct struct_type recipe_type;

/* Where the model is split, and which host trains which blocks. */
struct layout {
	int block; /* the split */
	int micro_batch;

	/* The first stage is the solver's, and only a pipeline has more. */
	int stage_count;
	struct {
		size_t shard;
		int end; /* of its blocks */
	} stages[STAGE_LIMIT];
};

/* How many micro-batches may have gone forward through a stage, and not yet backward. */
int layout_slots(const struct layout *layout, const struct recipe *recipe, int stage);

/* What decides the weights, beside the split and the examples. Checkpoints hash these bytes. */
struct hyperparameters {
	uint32_t class_count, independent, optimizer, batch;
	uint64_t seed;
	double learning_rate, weight_decay;
	uint64_t steps;
};

extern const struct struct_type hyperparameters_type;

/* The caller adds the head's kind and the seed. */
struct hyperparameters recipe_hyperparameters(const struct recipe *recipe, size_t class_count,
					      size_t examples);

/* Give it the learning rate that suits the blocks in @range. */
int hyperparameters_choose_rate(struct hyperparameters *hyperparameters, const struct graph *graph,
				struct block_range range, struct error *err);

/* It rises in a line for a tenth of the steps, and then falls as a cosine does. */
double hyperparameters_rate(const struct hyperparameters *hyperparameters, uint64_t step);

/* The weights, and the one or two moments that the optimizer keeps of each. */
static inline int hyperparameters_array_count(const struct hyperparameters *hyperparameters)
{
	return hyperparameters->optimizer == OPTIMIZER_ADAMW ? 3 : 2;
}

/* A host's budget: @wanted, or if that is 0, half of its memory. */
size_t recipe_memory(int64_t wanted);

struct finetune_report {
	uint64_t steps, resumed_steps; /* the latter were in a checkpoint */
	uint64_t activation_bytes; /* that the shards sent */
	size_t gradient_bytes; /* that one replica sends in a step */
	double learning_rate, stepping_seconds;
};
