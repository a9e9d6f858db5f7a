/* SPDX-License-Identifier: MIT */
/*
 * A range of a graph as stages, each of which gives one activation. Stage 0 stands for the range's
 * input. A filter takes on the batch norm or scale, the sum and the ReLU that follow it.
 */
#pragma once

#include "base/crew.h"
#include "kernels/cpu/wide.h"
#include "model/graph.h"

#define STAGE_ALIGNMENT ((size_t)16) /* floats in a line of the cache */
#define STAGE_RESIDUAL 1 /* among a filter's inputs */

struct stage;

/* Counts of floats. */
struct stage_needs {
	size_t forms; /* of its weights, which last from one change of them to the next */
	size_t shared, own; /* scratch: for the whole crew, and for each thread */
};

struct workshop {
	const struct crew *crew;
	float *shared, *own;
	size_t own_size;
};

/* One stage's pass over @count examples. */
struct call {
	const struct stage *stage;
	const struct workshop *workshop;
	size_t count;
	const float *in[NODE_INPUTS]; /* going backward, only those that the stage reads then */
	float *out;

	float *gradient; /* of @out; it may be overwritten */
	float *in_gradients[NODE_INPUTS]; /* NULL where none is wanted */
	bool adds[NODE_INPUTS]; /* that gradient holds a term already, and not rubbish */
	float *weight_gradients; /* the stage's own, or NULL */
};

typedef int stage_pass(const struct call *call, struct error *err);

struct stage_kind {
	/* Fill in what the stage reads going backward, and its cost. */
	void (*describe)(struct stage *stage);
	struct stage_needs (*needs)(const struct stage *stage, size_t batch);
	stage_pass *prepare; /* make its forms from its weights; may be NULL */
	stage_pass *forward, *backward;
};

struct stage {
	const struct stage_kind *kind;
	const struct wide_kernels *wide; /* or NULL */
	const struct node *node;
	const struct node *norm; /* the batch norm or scale that it is or has taken on, or NULL */
	bool rectifies;
	struct shape in_shape, shape;
	int inputs[NODE_INPUTS], input_count; /* earlier stages */

	bool wanted, input_wanted; /* the gradients of its output, and of its first input */
	bool reads[NODE_INPUTS], reads_output; /* going backward */
	bool hands_on; /* @gradient ends up as the residual's, so they can be one buffer */
	double cost; /* of a forward pass over one example, in arithmetic operations */

	size_t first_weight, weight_count;
	const float *weights;
	float *forms;
	float *mean, *inverse_deviation; /* of @norm's channels: 0 and 1 for a scale */
};

struct stages {
	struct stage *all;
	int count;
};

/* This reads no tensor. Release them after a failure too. */
int stages_make(struct stages *stages, const struct graph *graph, struct block_range range,
		bool input_gradient, struct error *err);
void stages_release(struct stages *stages);

/* Fill @mean and @inverse_deviation. */
int stage_load_statistics(const struct stage *stage, struct error *err);

extern const struct stage_kind filter_kind, layer_kind;

/* Whether layer_kind can do @op. */
bool layer_exists(enum operator_kind op);

static inline size_t stage_aligned(size_t floats)
{
	return ROUND_UP(floats, STAGE_ALIGNMENT);
}

/* A distance between rows that keeps them out of each other's sets in the cache. */
static inline size_t stage_stride(size_t columns)
{
	return stage_aligned(columns) | STAGE_ALIGNMENT;
}

struct span {
	size_t first, count;
};

/* Part @index of @parts nearly equal parts of @total. */
static inline struct span span_of(size_t total, size_t parts, size_t index)
{
	size_t first = total * index / parts;

	return (struct span){ first, total * (index + 1) / parts - first };
}

/*
 * Share @count pieces among the crew. Pieces must depend on shapes alone, and never on the number
 * of threads, since they set the order of sums.
 */
typedef void call_piece(const void *context, size_t index, float *scratch);
int call_share(const struct call *call, size_t count, call_piece *piece, const void *context,
	       struct error *err);
int call_copy(const struct call *call, float *out, const float *in, size_t count,
	      struct error *err);
