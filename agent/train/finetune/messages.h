/* SPDX-License-Identifier: MIT */
/* The shard operations of fine-tuning, with their requests and results. */
#pragma once

#include "train/data/shard.h"
#include "train/finetune/stage.h"

/* Comes first, and ends any stage that the shard has. */
extern const struct shard_op finetune_start_op;
struct finetune_start {
	struct hyperparameters hyperparameters;
	int64_t memory; /* as in struct recipe */
	struct slice split; /* from split_pack() */
};

extern const struct shard_op create_stage_op;
struct stage_request {
	enum stage_role role;
	int first, end; /* its blocks */
	int micro_batch, slots;
	enum compression compression;
};

/*
 * Takes a struct hash_list, and gives the records of those examples that the shard has. A record
 * holds the activations at the split or, after load_suffix_op, the tuned suffix's output.
 */
extern const struct shard_op read_records_op;
struct record_list {
	struct slice present; /* a byte for each hash, which is 0 if it has no record */
	struct slice packed; /* from coding_pack_records() */
};

static inline struct coding features_coding(size_t feature_count)
{
	struct shape shape = { .height = 1, .width = 1, .channels = (int)feature_count };

	return (struct coding){ .kind = CODING_FP16, .shape = shape };
}

#define HASH_LIMIT ((size_t)4096)

/* How many may be asked for at once. */
static inline size_t records_at_once(size_t record_size)
{
	return MIN(MAX(16 * MIB / sizeof(half) / record_size, 1), HASH_LIMIT);
}

/* Takes a struct minibatch, and gives the sums that a bottleneck is fitted to. */
extern const struct shard_op observe_op;
struct packed_observations {
	size_t count; /* of examples */
	struct slice sums; /* from observations_pack(); empty if there are none */
};

/* A replica applies the last step's gradients, and computes those of its own examples. */
extern const struct shard_op replica_step_op;
struct replica_step {
	uint64_t step;
	struct slice last_sum; /* compressed; empty in a run's first step */
	struct minibatch minibatch;
};
struct replica_gradients {
	struct slice compressed;
	double loss;
};

/* Takes the tuned suffix as a struct packed, and ends the stage. */
extern const struct shard_op load_suffix_op;

/* Copy part of one of a stage's arrays. Reading gives a struct stage_output. */
extern const struct shard_op stage_write_op, stage_read_op;
struct stage_values {
	int array;
	size_t first, count;
	const float *values; /* only for writing */
};

/*
 * Forward, the values are the inputs, and the result is the outputs; or if the stage has the head,
 * their gradient and the loss. Backward, they are that gradient, and the result is the inputs'.
 */
extern const struct shard_op stage_forward_op, stage_backward_op;
struct stage_pass {
	int slot;
	const float *values;
	size_t count;
	struct minibatch minibatch; /* only for going forward through the head */
};
struct stage_output {
	float *values;
	size_t count;
	double loss;
};

/* Take the optimizer's step. */
extern const struct shard_op stage_apply_op;
struct stage_step {
	uint64_t step;
};

extern const struct struct_type minibatch_type;
