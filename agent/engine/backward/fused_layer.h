/* SPDX-License-Identifier: MIT */
/*
 * A range of a graph as fused layers, each of which gives one activation. Fused layer 0 stands for
 * the range's input. A filter (a convolution or linear layer) includes the batch norm or scale, the
 * residual sum and the ReLU that follow it.
 */
#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/f32.h"
#include "model/graph/graph.h"

#define FUSED_ALIGNMENT ((size_t)16) /* floats in a line of the cache */
#define FUSED_RESIDUAL 1 /* among a filter's inputs */

struct fused_layer;

/* Counts of floats. */
struct fused_memory {
	size_t prepared; /* its weights as the kernels want them, kept until they next change */
	size_t shared, own; /* scratch: for the whole thread pool, and for each thread */
};

struct workspace {
	const struct thread_pool *pool;
	float *shared, *own;
	size_t own_size;
};

/* One fused layer's pass over @count examples. */
struct layer_call {
	const struct fused_layer *fused;
	const struct workspace *workspace;
	size_t count;
	const float *in[NODE_INPUTS]; /* going backward, only those that it @reads */
	float *out;

	float *gradient; /* of @out; it may be overwritten */
	float *in_gradients[NODE_INPUTS]; /* NULL where none is wanted */
	bool adds[NODE_INPUTS]; /* add to that gradient; otherwise it is uninitialised */
	float *weight_gradients; /* the fused layer's own, or NULL */
};

typedef int fused_pass(const struct layer_call *call, struct error *err);

struct fused_kind {
	/* Fill in what the fused layer reads going backward, and its cost. */
	void (*describe)(struct fused_layer *fused);
	struct fused_memory (*needs)(const struct fused_layer *fused, size_t batch);
	fused_pass *prepare; /* fill @prepared from its weights; may be NULL */
	fused_pass *forward, *backward;
};

struct fused_layer {
	const struct fused_kind *kind;
	const struct f32_kernels *f32; /* or NULL */
	const struct node *node;
	const struct node *norm; /* the batch norm or scale that it is or includes, or NULL */
	bool rectifies; /* it ends with a ReLU */
	struct shape in_shape, shape;
	int inputs[NODE_INPUTS], input_count; /* earlier fused layers */

	bool has_gradient, input_has_gradient; /* is it needed, of its output and first input? */
	bool reads[NODE_INPUTS], reads_output; /* going backward */
	bool shares_gradient; /* with its residual input, in one buffer */
	double cost; /* of a forward pass over one example, in arithmetic operations */

	size_t first_weight, weight_count;
	const float *weights;
	float *prepared;
	float *mean, *inverse_deviation; /* of @norm's channels: 0 and 1 for a scale */
};

struct fused_layers {
	struct fused_layer *all;
	int count;
};

/* This reads no tensor. Release them after a failure too. */
int fused_layers_make(struct fused_layers *fused_layers, const struct graph *graph,
		      struct block_range range, bool input_gradient, struct error *err);
void fused_layers_release(struct fused_layers *fused_layers);

/* Fill @mean and @inverse_deviation. */
int fused_load_statistics(const struct fused_layer *fused, struct error *err);

extern const struct fused_kind filter_kind, layer_kind;

/* Whether layer_kind can do @op. */
bool layer_exists(enum operator_kind op);

static inline size_t fused_aligned(size_t floats)
{
	return ROUND_UP(floats, FUSED_ALIGNMENT);
}

/* A distance between rows that keeps them out of each other's sets in the cache. */
static inline size_t fused_stride(size_t columns)
{
	return fused_aligned(columns) | FUSED_ALIGNMENT;
}

struct span {
	size_t first, count;
};

/* Part @index of @parts nearly equal parts of @total. */
static inline struct span span_part(size_t total, size_t parts, size_t index)
{
	size_t first = total * index / parts;

	return (struct span){ .first = first, .count = total * (index + 1) / parts - first };
}

/*
 * Share @count pieces among the thread pool. Pieces must depend on shapes alone, and never on the
 * number of threads, since they set the order of sums.
 */
typedef void call_piece(const void *context, size_t index, float *scratch);
int call_in_parallel(const struct layer_call *call, size_t count, call_piece *piece,
		     const void *context, struct error *err);
int call_copy(const struct layer_call *call, float *out, const float *in, size_t count,
	      struct error *err);
