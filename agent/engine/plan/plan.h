/* SPDX-License-Identifier: MIT */
/*
 * A plan turns a range of a graph into steps, with layers fused, and gives every value a place
 * in one piece of memory, reusing the places of values that are no longer needed.
 */
#pragma once

#include "model/graph/graph.h"

#define PLAN_ALIGNMENT ((size_t)64)

struct int8_coding;

/* How a step runs in int8. A quantised value lies as bytes at the start of its place. */
struct int8_marks {
	const struct int8_coding *in; /* set if the step is a filter that runs in int8 */
	bool coded_in; /* its input is quantised already, and not floats */
	const struct int8_coding *old, *out; /* set if the residual, or the result, is quantised */
};

struct step {
	const struct node *node;
	struct shape in_shape;
	bool rectified; /* its first input comes from a ReLU */

	/* The layers fused into a convolution or linear layer, in the order that they run. */
	const struct node *folded; /* a batch norm or scale, or NULL */
	bool accumulates; /* adds its result to what its output's place already holds */
	const struct node *activation; /* or NULL */

	/* From plan_mark_needed_outputs(). */
	bool first_only; /* nothing reads past the first position of its output */
	const struct step *pool; /* the next step, if only that max pool reads its output */

	struct int8_marks int8;
	bool saves_memory; /* prefer less memory to the last 10% of speed */
	int residual, result; /* the nodes whose values its output holds before and after */
	size_t in[NODE_INPUTS], out; /* offsets in bytes */
};

struct plan {
	struct step *steps;
	int step_count;
	size_t in, out; /* the offsets of the range's input and output */
	size_t memory_size;
};

int plan_make(struct plan *plan, const struct graph *graph, struct block_range range, bool fuse,
	      struct error *err);
void plan_release(struct plan *plan);

/* Load a filter's weights and bias, with any norm or scale folded in. The caller frees both. */
int step_load_filter(const struct step *step, float **weights, float **bias, struct error *err);

/* Read every parameter of @node. On failure too, the caller frees each one. */
int node_load_parameters(const struct node *node, float *values[NODE_PARAMETERS],
			 struct error *err);

/* Put the step's block and kind of layer in front of the message in @err. */
void step_name_in_error(const struct graph *graph, const struct step *step, struct error *err);
