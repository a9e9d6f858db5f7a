/* SPDX-License-Identifier: MIT */
/*
 * A stage is some neighbouring blocks in training, with the head if they are the last. It holds their
 * weights and gradients, and what the optimizer keeps. For one thread at a time.
 */
#pragma once

#include "engine/backward/backprop.h"
#include "train/finetune/recipe.h"
#include "train/data/examples.h"

#define ERROR_DIVERGED (-EDOM)
#define error_diverged(err) \
	error_set(err, ERROR_DIVERGED, "the training has diverged: try a lower --learning-rate")

enum stage_duty {
	STAGE_LEARNS,
	STAGE_COPIES, /* it also sends its gradients, and so keeps what compression has left out */
	STAGE_FOLLOWS, /* likewise, but makes no passes */
	STAGE_OBSERVES, /* it makes passes for the input's gradient, and never changes */
	STAGE_DUTY_COUNT
};

struct stage_settings {
	const struct graph *graph;
	struct hyperparameters hyperparameters;
	enum stage_duty duty;
	struct block_range range;
	bool follows_another; /* which needs the input's gradient */
	int micro_batch, slots;
	size_t memory;
	const char *folder; /* for activations that go to disk */
	const struct thread_pool *pool;
};

/* One tensor among a stage's weights. Only a matrix decays, and only its gradient is compressed. */
struct parameter_group {
	size_t at, rows, columns;
	bool is_matrix;
};

struct stage {
	struct stage_settings settings;
	size_t input_size, output_size; /* of one example */

	/* As graph_load_parameters() has them; then the head's [class][feature], and its biases. */
	size_t size;
	float *arrays[3]; /* see hyperparameters_array_count() */
	float *gradients;
	struct parameter_group *parameter_groups;
	size_t parameter_group_count;

	struct backprop *backprop;
	bool changed; /* the weights, since that was last given them */
	int *counts; /* of the examples in each slot */
};

static inline bool stage_has_head(const struct stage_settings *settings)
{
	return settings->range.end == graph_backbone(settings->graph).end;
}

/* How many weights it would have, and the least budget that it would accept. */
size_t stage_size(const struct stage_settings *settings);
size_t stage_least_memory(const struct stage_settings *settings);

/* For the caller to free. */
int stage_list_parameter_groups(const struct stage_settings *settings,
				struct parameter_group **parameter_groups, size_t *count,
				struct error *err);

/* It starts with the model's weights, and a head of zeros. On failure too, destroy. */
int stage_create(struct stage **stage, const struct stage_settings *settings, struct error *err);
/* Takes NULL. */
void stage_destroy(struct stage *stage);

/* @slot must be free, and @count within the micro-batch. */
int stage_forward(struct stage *stage, int slot, float *out, const float *in, int count,
		  struct error *err);

/* The head's pass: replace the @features of @lot's examples by their gradient, and add to *@loss. */
int stage_score(struct stage *stage, float *features, const struct examples *minibatch,
		double *loss, struct error *err);

/* It frees @slot. @in_gradient may be NULL. */
int stage_backward(struct stage *stage, int slot, float *in_gradient, const float *out_gradient,
		   struct error *err);

/* Take the optimizer's step, which zeroes the gradients. Every slot must be free. */
int stage_apply(struct stage *stage, uint64_t step, struct error *err);

/*
 * All of that for another host, which is not trusted. The data are floats.
 *
 *   kind       fields                 data                            answer
 *   put        array, first, count    the values
 *   get        array, first, count                                    the values
 *   forward    slot, count            inputs; with a head, the minibatch    outputs, or their gradient; loss
 *   backward   slot                   the outputs' gradient           the inputs', if it follows another
 *   apply      step
 */
int stage_answer(struct stage *stage, const struct message *question, struct message *answer,
		 struct error *err);
