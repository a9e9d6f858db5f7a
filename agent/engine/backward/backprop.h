/* SPDX-License-Identifier: MIT */
/*
 * Forward and backward passes through a range of a graph's blocks, on the CPU. Batch norm keeps its
 * statistics, so examples do not affect each other. One thread at a time may call it, and the work
 * is shared among a thread pool.
 *
 * Weights and their gradients are flat arrays of graph_parameter_count() values: node after node,
 * each one's weight and then its bias, in the order in which tensor_load() gives them.
 */
#pragma once

#include "base/thread_pool.h"
#include "model/graph/graph.h"

/* No choice of what to keep fits the budget. */
#define ERROR_OVER_BUDGET (-EDQUOT)

struct backprop_settings {
	struct block_range range;
	int batch; /* the most examples in one pass */
	int slots; /* the most passes that have gone forward and not yet backward */
	bool input_gradient; /* backprop_backward() will be asked for it */
	size_t memory; /* bytes, for all that it allocates; 0 for no limit */
	const char *folder; /* for a nameless file of activations; NULL if none may go to disk */
	const struct thread_pool *pool;
};

/* What becomes of the activations that a backward pass needs. */
struct backprop_budget {
	int kept, recomputed, spilled; /* how many of them */
	size_t activation_bytes; /* at the peak, in all slots, with their gradients */
	size_t other_bytes; /* its prepared copies of the weights, and scratch */
	size_t disk_bytes;
};

struct backprop;

/*
 * The smallest @memory that it would accept with these settings. It is quick, and loads no weights.
 */
size_t backprop_least_memory(const struct graph *graph, const struct backprop_settings *settings);

/* @graph, the thread pool and the folder must outlive it. *@backprop is NULL after a failure. */
int backprop_create(struct backprop **backprop, const struct graph *graph,
		    const struct backprop_settings *settings, struct error *err);
/* Takes NULL. */
void backprop_destroy(struct backprop *backprop);

struct backprop_budget backprop_budget(const struct backprop *backprop);

/*
 * Call this before the first pass and after each change, with no pass under way. It borrows them.
 */
int backprop_set_weights(struct backprop *backprop, const float *weights, struct error *err);

/* @in and @out hold @count examples, one after another. @in is not needed afterwards. */
int backprop_forward(struct backprop *backprop, int slot, float *out, const float *in, int count,
		     struct error *err);

/*
 * Finish the pass in @slot, and add the sum over its examples to @gradients. Either that or
 * @in_gradient may be NULL. The budget and the number of threads make no difference to the results.
 */
int backprop_backward(struct backprop *backprop, int slot, float *gradients, float *in_gradient,
		      const float *out_gradient, struct error *err);
