/* SPDX-License-Identifier: MIT */
/*
 * A stage is some neighbouring blocks in training, with the head if they are the last. It holds
 * their weights and gradients, and what the optimizer keeps. For one thread at a time.
 */
#pragma once

#include "engine/backward/backprop.h"
#include "train/compression/compress.h"
#include "train/data/examples.h"
#include "train/options/recipe.h"

#define ERROR_DIVERGED (-EDOM)
#define error_diverged(err) \
	error_set(err, ERROR_DIVERGED, "the training has diverged: try a lower --learning-rate")

/* The weights, and the optimizer's moments. */
#define STAGE_ARRAY_LIMIT 3

enum stage_role {
	STAGE_TRAINER, /* makes passes, and steps by its own gradients */
	STAGE_REPLICA, /* makes passes, sends its gradients compressed, and steps by their sum */
	STAGE_REDUCER, /* makes no passes; adds up the replicas' gradients, and steps by them */
	STAGE_OBSERVER, /* makes passes for the input's gradient, and never changes */
	STAGE_ROLE_COUNT
};

/* Some of a batch's examples, without their inputs. */
struct minibatch {
	const struct minibatch_item *items;
	size_t count;
};

struct minibatch_item {
	uint64_t hash;
	float weight; /* in the batch's loss */
	const struct target *targets;
	size_t target_count;
};

struct stage_settings {
	const struct graph *graph;
	struct hyperparameters hyperparameters;
	enum stage_role role;
	enum compression compression; /* for a replica or a reducer */
	uint64_t seed; /* of that */
	struct block_range range;
	bool follows_another; /* stage, which needs the gradient of this one's input */
	int micro_batch, slots;
	size_t memory;
	const char *folder; /* for activations that go to disk */
	const struct thread_pool *pool;
};

/* One tensor among a stage's weights. Only a matrix decays, and only its gradient is compressed. */
struct parameter_group {
	size_t first, size;
	bool is_matrix;
	struct compressor compressor;
	size_t offset; /* in a message of gradients */
};

struct stage {
	struct stage_settings settings;
	size_t input_size, output_size; /* of one example */

	/* As graph_load_parameters() has them; then the head's [class][feature], and its biases. */
	size_t size;
	float *arrays[STAGE_ARRAY_LIMIT]; /* see hyperparameters_array_count() */
	float *gradients;
	struct parameter_group *groups;
	size_t group_count;
	size_t message_size; /* of its compressed gradients */

	struct backprop *backprop;
	bool changed; /* the weights, since @backprop was last given them */
	int *counts; /* of the examples in each slot */
	struct memory_pool memory;
};

static inline bool stage_has_head(const struct stage_settings *settings)
{
	return settings->range.end == graph_backbone(settings->graph).end;
}

/* How many weights it would have, and the least budget that it would accept. */
size_t stage_size(const struct stage_settings *settings);
size_t stage_least_memory(const struct stage_settings *settings);

/* It starts with the model's weights, and a head of zeros. On failure too, destroy. */
int stage_create(struct stage **stage, const struct stage_settings *settings, struct error *err);
/* Takes NULL. */
void stage_destroy(struct stage *stage);

/* @slot must be free, and @count within the micro-batch. */
int stage_forward(struct stage *stage, int slot, float *out, const float *in, int count,
		  struct error *err);

/* The head's pass: replace the examples' @features by their gradient, and add to *@loss. */
int stage_score(struct stage *stage, float *features, struct minibatch minibatch, double *loss,
		struct error *err);

/* It frees @slot. @in_gradient may be NULL. */
int stage_backward(struct stage *stage, int slot, float *in_gradient, const float *out_gradient,
		   struct error *err);

/* For a replica or a reducer: append its gradients to @out, compressed, and zero them. */
int stage_send_gradients(struct stage *stage, struct bytes *out, struct error *err);

/* Add such a message, which is not trusted, to its gradients. */
int stage_add_gradients(struct stage *stage, struct slice in, struct error *err);

/* Take the optimizer's step, which zeroes the gradients. Every slot must be free. */
int stage_apply(struct stage *stage, uint64_t step, struct error *err);
