/* SPDX-License-Identifier: MIT */
/*
 * A network as a list of nodes, each after its inputs, divided into named blocks. Only the
 * output of a block's last node crosses into the next block, so the graph can be split between
 * any two. It describes the network as trained: nothing is folded or fused here.
 *
 * Once built, a graph is read-only, and any threads may share it.
 */
#pragma once

#include "kernels/shapes.h"
#include "model/graph/tensor.h"

#define GRAPH_NODE_LIMIT 100000
#define NODE_INPUTS 3
#define NODE_PARAMETERS 4

enum operator_kind {
	OP_INPUT, /* node 0, and no other */
	OP_CONVOLUTION,
	OP_LINEAR, /* at each position: a convolution with a window of one */
	OP_BATCH_NORM,
	OP_LAYER_NORM,
	OP_SCALE, /* by channel */
	OP_RELU,
	OP_GELU,
	OP_ADD,
	OP_MAX_POOL,
	OP_AVERAGE_POOL,
	OP_EMBED, /* patches to tokens: the weight is any class token, the bias the positions */
	OP_ATTENTION, /* of queries, keys and values */
	OP_ATTENTION_POOL, /* of keys and values, with a fixed query */
	OP_FIRST_TOKEN,
	OP_CURVE,
	OP_GATE, /* multiplies every position of input 0 by the one position of input 1 */
	OP_CONCATENATE, /* the channels of two inputs */
	OP_SLICE, /* some neighbouring channels */
	OP_SHUFFLE, /* a channel from each group in turn */
	OP_COUNT
};

enum parameter {
	PARAMETER_WEIGHT,
	PARAMETER_BIAS,
	PARAMETER_MEAN,
	PARAMETER_VARIANCE,
	PARAMETER_QUERY = PARAMETER_MEAN, /* like a norm's statistics, it is never trained */
};

struct node {
	enum operator_kind op;
	int inputs[NODE_INPUTS]; /* indices of earlier nodes */
	struct shape shape; /* of the output */
	struct tensor parameters[NODE_PARAMETERS];
	struct window window;
	int groups; /* of a convolution's or a shuffle's channels, or heads of attention */
	float epsilon;
	enum curve curve;
	int first_channel; /* of a slice */
	struct attention_pool pool;
};

struct block {
	char name[32]; /* timm's: "layer4.0", "blocks.10" */
	int first, end; /* its nodes; its input is node first - 1 */
};

/* The blocks from @first up to, but not including, @end. */
struct block_range {
	int first, end;
};

struct graph {
	struct node *nodes;
	struct block *blocks;
	int node_count, block_count;
	float **owned; /* values that were computed, not read from a file */
	int owned_count;
	bool multi_label; /* each class of the classifier has its own sigmoid, and no softmax */

	/*
	 * If it is not zero, the last block but one gives the photo's features and then those of so
	 * many regions, and the last block keeps only the former.
	 */
	int region_count;
};

void graph_release(struct graph *graph);

const char *operator_name(enum operator_kind op);
int operator_input_count(enum operator_kind op);

/* The block called @name, or the first of the stage of that name ("layer4"). -1 if none. */
int graph_find_block(const struct graph *graph, const char *name);

/* Every block but the classifier, which is called "head". Its output is a photo's features. */
struct block_range graph_backbone(const struct graph *graph);

/* The linear layer that is the head, or NULL for a model that gives features only. */
const struct node *graph_classifier(const struct graph *graph);

struct shape graph_input_shape(const struct graph *graph, struct block_range range);
struct shape graph_output_shape(const struct graph *graph, struct block_range range);
uint64_t graph_parameter_count(const struct graph *graph, struct block_range range);

/* The next weight or bias that a node of @range has, or NULL. *@cursor starts at 0. */
const struct tensor *graph_next_parameter(const struct graph *graph, struct block_range range,
					  int *cursor);

/* Read the values of all those tensors, one after another, into @values. */
int graph_load_parameters(const struct graph *graph, struct block_range range, float *values,
			  struct error *err);

/* The multiplications and additions that one photo takes. */
uint64_t graph_operation_count(const struct graph *graph, struct block_range range);
