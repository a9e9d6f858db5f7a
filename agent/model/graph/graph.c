// SPDX-License-Identifier: MIT
#include "model/graph/graph.h"

#include <stdlib.h>
#include <string.h>

static const struct {
	const char *name;
	int inputs;
} operators[OP_COUNT] = {
	[OP_INPUT] = { "input", 0 },
	[OP_CONVOLUTION] = { "convolution", 1 },
	[OP_LINEAR] = { "linear layer", 1 },
	[OP_BATCH_NORM] = { "batch norm", 1 },
	[OP_LAYER_NORM] = { "layer norm", 1 },
	[OP_SCALE] = { "scale", 1 },
	[OP_RELU] = { "ReLU", 1 },
	[OP_GELU] = { "GELU", 1 },
	[OP_ADD] = { "sum", 2 },
	[OP_MAX_POOL] = { "max pooling", 1 },
	[OP_AVERAGE_POOL] = { "average pooling", 1 },
	[OP_EMBED] = { "embedding", 1 },
	[OP_ATTENTION] = { "attention", 3 },
	[OP_ATTENTION_POOL] = { "attention pooling", 2 },
	[OP_FIRST_TOKEN] = { "class token", 1 },
	[OP_CURVE] = { "activation", 1 },
	[OP_GATE] = { "gate", 2 },
	[OP_CONCATENATE] = { "concatenation", 2 },
	[OP_SLICE] = { "slice", 1 },
	[OP_SHUFFLE] = { "shuffle", 1 },
};

const char *operator_name(enum operator_kind op)
{
	return operators[op].name;
}

int operator_input_count(enum operator_kind op)
{
	return operators[op].inputs;
}

void graph_release(struct graph *graph)
{
	for (int i = 0; i < graph->owned_count; i++)
		free(graph->owned[i]);
	free(graph->owned);
	free(graph->nodes);
	free(graph->blocks);
	*graph = (struct graph){ 0 };
}

int graph_find_block(const struct graph *graph, const char *name)
{
	size_t length = strlen(name);

	for (int i = 0; i < graph->block_count; i++) {
		const char *candidate = graph->blocks[i].name;

		if (!strncmp(candidate, name, length) &&
		    (!candidate[length] || candidate[length] == '.'))
			return i;
	}
	return -1;
}

struct block_range graph_backbone(const struct graph *graph)
{
	return (struct block_range){ .first = 0,
				     .end = graph->block_count - !!graph_classifier(graph) };
}

const struct node *graph_classifier(const struct graph *graph)
{
	int head = graph_find_block(graph, "head");

	return head < 0 ? NULL : &graph->nodes[graph->blocks[head].first];
}

struct shape graph_input_shape(const struct graph *graph, struct block_range range)
{
	return graph->nodes[graph->blocks[range.first].first - 1].shape;
}

struct shape graph_output_shape(const struct graph *graph, struct block_range range)
{
	return graph->nodes[graph->blocks[range.end - 1].end - 1].shape;
}

uint64_t graph_parameter_count(const struct graph *graph, struct block_range range)
{
	uint64_t count = 0;

	for (int i = graph->blocks[range.first].first; i < graph->blocks[range.end - 1].end; i++)
		count += graph->nodes[i].parameters[PARAMETER_WEIGHT].count +
			graph->nodes[i].parameters[PARAMETER_BIAS].count;
	return count;
}

const struct tensor *graph_next_parameter(const struct graph *graph, struct block_range range,
					  int *cursor)
{
	int first = graph->blocks[range.first].first;

	while (first + *cursor / 2 < graph->blocks[range.end - 1].end) {
		const struct tensor *tensor =
			&graph->nodes[first + *cursor / 2].parameters[*cursor % 2];

		++*cursor;
		if (tensor->count)
			return tensor;
	}
	return NULL;
}

int graph_load_parameters(const struct graph *graph, struct block_range range, float *values,
			  struct error *err)
{
	const struct tensor *tensor;

	for (int cursor = 0; (tensor = graph_next_parameter(graph, range, &cursor));) {
		float *loaded;
		int ret = tensor_load(tensor, &loaded, err);

		if (ret)
			return ret;
		memcpy(values, loaded, tensor->count * sizeof(*values));
		values += tensor->count;
		free(loaded);
	}
	return 0;
}

uint64_t graph_operation_count(const struct graph *graph, struct block_range range)
{
	uint64_t count = 0;

	for (int i = graph->blocks[range.first].first; i < graph->blocks[range.end - 1].end; i++) {
		const struct node *node = &graph->nodes[i];

		if (node->op == OP_CONVOLUTION || node->op == OP_LINEAR)
			count += 2 * shape_positions(node->shape) *
				node->parameters[PARAMETER_WEIGHT].count;
		else if (node->op == OP_ATTENTION)
			count += 4 * shape_positions(node->shape) * shape_size(node->shape);
	}
	return count;
}
