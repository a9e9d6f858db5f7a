// SPDX-License-Identifier: MIT
#include "model/graph/builder.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/text.h"

/* Keeps every size and offset within an activation inside an int. */
#define ACTIVATION_LIMIT ((size_t)1 << 28)

void builder_fail(struct builder *builder, const char *format, ...)
{
	va_list args;

	if (builder->status)
		return;
	va_start(args, format);
	vsnprintf(builder->err->message, sizeof(builder->err->message), format, args);
	va_end(args);
	builder->status = -EINVAL;
}

int builder_append(struct builder *builder, const struct node *node)
{
	struct graph *graph = builder->graph;
	struct node *slot;

	if (graph->node_count >= GRAPH_NODE_LIMIT)
		builder_fail(builder, "the graph is over the limit of %s nodes",
			     text_number(GRAPH_NODE_LIMIT));
	if (node->shape.height < 1 || node->shape.width < 1 || node->shape.channels < 1 ||
	    shape_positions(node->shape) > ACTIVATION_LIMIT / node->shape.channels)
		builder_fail(builder, "a %s would have the impossible shape %dx%dx%d",
			     operator_name(node->op), node->shape.height, node->shape.width,
			     node->shape.channels);
	if (builder->status)
		return 0;

	slot = array_append(graph->nodes, graph->node_count);
	if (!slot) {
		builder->status = error_memory(builder->err);
		return 0;
	}
	*slot = *node;
	if (graph->block_count)
		graph->blocks[graph->block_count - 1].end = graph->node_count;
	return graph->node_count - 1;
}

void builder_start(struct builder *builder, struct graph *graph, struct shape input,
		   struct error *err)
{
	*graph = (struct graph){ 0 };
	*builder = (struct builder){ .graph = graph, .err = err };
	builder_append(builder, &(struct node){ .op = OP_INPUT, .shape = input });
}

void builder_block(struct builder *builder, const char *format, ...)
{
	struct block *block;
	va_list args;

	if (builder->status)
		return;
	block = array_append(builder->graph->blocks, builder->graph->block_count);
	if (!block) {
		builder->status = error_memory(builder->err);
		return;
	}
	va_start(args, format);
	vsnprintf(block->name, sizeof(block->name), format, args);
	va_end(args);
	block->first = builder->graph->node_count;
	block->end = block->first;
}

struct shape builder_shape(const struct builder *builder, int node)
{
	if (builder->status)
		return (struct shape){ .height = 1, .width = 1, .channels = 1 };
	return builder->graph->nodes[node].shape;
}

struct tensor builder_own(struct builder *builder, size_t count, float **values)
{
	float **slot = array_append(builder->graph->owned, builder->graph->owned_count);

	*values = NULL;
	if (slot) {
		*slot = calloc(count, sizeof(float));
		*values = *slot;
	}
	if (!*values)
		builder_fail(builder, "out of memory");
	return (struct tensor){ .name = "a computed tensor", .count = count, .values = *values };
}

static void expect_count(struct builder *builder, const struct tensor *tensor, size_t count)
{
	if (tensor->name && tensor->count != count)
		builder_fail(builder, "the tensor %s has %zu values where %zu belong", tensor->name,
			     tensor->count, count);
}

/* The shape that results from sliding @window over @in. */
static struct shape slide_shape(struct shape in, struct window window, bool round_up)
{
	int down = in.height + 2 * window.pad_y - window.height;
	int across = in.width + 2 * window.pad_x - window.width;
	int extra = round_up ? window.stride - 1 : 0;

	in.height = down < 0 && !round_up ? 0 : (MAX(down, 0) + extra) / window.stride + 1;
	in.width = across < 0 && !round_up ? 0 : (MAX(across, 0) + extra) / window.stride + 1;
	return in;
}

static int append_filter(struct builder *builder, struct node *node, int rank)
{
	const struct tensor *weight = &node->parameters[PARAMETER_WEIGHT];
	struct shape in = builder_shape(builder, node->inputs[0]);

	if (builder->status)
		return 0;
	node->groups = weight->count && weight->rank == rank ? in.channels / weight->dims[1] : 0;
	if (!node->groups || node->groups * weight->dims[1] != in.channels ||
	    weight->dims[0] % node->groups || (node->op == OP_LINEAR && node->groups != 1) ||
	    node->window.stride < 1) {
		builder_fail(builder, "the tensor %s does not fit a %s of %d channels",
			     weight->name, operator_name(node->op), in.channels);
		return 0;
	}
	expect_count(builder, &node->parameters[PARAMETER_BIAS], weight->dims[0]);
	node->shape = slide_shape(in, node->window, false);
	node->shape.channels = weight->dims[0];
	return builder_append(builder, node);
}

int builder_filter(struct builder *builder, int input, struct tensor weight, struct tensor bias,
		   struct window window)
{
	struct node node = {
		.op = OP_CONVOLUTION,
		.inputs = { input },
		.parameters = { weight, bias },
		.window = window,
	};

	return append_filter(builder, &node, 4);
}

int builder_convolution(struct builder *builder, int input, struct tensor weight,
			struct tensor bias, int stride, int padding)
{
	struct window window = { .height = weight.dims[2],
				 .width = weight.dims[3],
				 .stride = stride,
				 .pad_y = padding,
				 .pad_x = padding };

	return builder_filter(builder, input, weight, bias, window);
}

int builder_linear(struct builder *builder, int input, struct tensor weight, struct tensor bias)
{
	struct node node = {
		.op = OP_LINEAR,
		.inputs = { input },
		.parameters = { weight, bias },
		.window = { .height = 1, .width = 1, .stride = 1 },
	};

	return append_filter(builder, &node, 2);
}

static struct node shaped_like(const struct builder *builder, enum operator_kind op, int input)
{
	return (struct node){ .op = op,
			      .inputs = { input },
			      .shape = builder_shape(builder, input) };
}

int builder_by_channel(struct builder *builder, enum operator_kind op, int input,
		       const struct tensor parameters[NODE_PARAMETERS], float epsilon)
{
	struct node node = shaped_like(builder, op, input);

	for (int i = 0; i < NODE_PARAMETERS; i++) {
		expect_count(builder, &parameters[i], node.shape.channels);
		node.parameters[i] = parameters[i];
	}
	node.epsilon = epsilon;
	return builder_append(builder, &node);
}

int builder_pool(struct builder *builder, enum operator_kind op, int input, struct window window,
		 bool round_up)
{
	struct node node = shaped_like(builder, op, input);

	node.window = window;
	node.shape = slide_shape(node.shape, window, round_up);
	return builder_append(builder, &node);
}

int builder_global_pool(struct builder *builder, int input)
{
	struct shape in = builder_shape(builder, input);
	struct window whole = { .height = in.height, .width = in.width, .stride = 1 };

	return builder_pool(builder, OP_AVERAGE_POOL, input, whole, false);
}

int builder_activation(struct builder *builder, enum operator_kind op, int input)
{
	struct node node = shaped_like(builder, op, input);

	return builder_append(builder, &node);
}

static void set_input(struct builder *builder, struct node *node, int position, int input)
{
	struct shape shape = builder_shape(builder, input);
	const struct graph *graph = builder->graph;

	if (shape.height != node->shape.height || shape.width != node->shape.width ||
	    (shape.channels != node->shape.channels && node->op != OP_CONCATENATE))
		builder_fail(builder, "the inputs of a %s%s%s differ in shape",
			     operator_name(node->op), graph->block_count ? " in " : "",
			     graph->block_count ? graph->blocks[graph->block_count - 1].name : "");
	node->inputs[position] = input;
}

int builder_add(struct builder *builder, int a, int b)
{
	struct node node = shaped_like(builder, OP_ADD, a);

	set_input(builder, &node, 1, b);
	return builder_append(builder, &node);
}

int builder_embed(struct builder *builder, int patches, struct tensor token,
		  struct tensor positions)
{
	struct node node = shaped_like(builder, OP_EMBED, patches);

	node.shape.width = (int)shape_positions(node.shape) + !!token.name;
	node.shape.height = 1;
	node.parameters[PARAMETER_WEIGHT] = token;
	node.parameters[PARAMETER_BIAS] = positions;
	expect_count(builder, &token, node.shape.channels);
	expect_count(builder, &positions, shape_size(node.shape));
	return builder_append(builder, &node);
}

static void expect_heads(struct builder *builder, int heads, int channels)
{
	if (heads < 1 || channels % heads)
		builder_fail(builder, "%d channels cannot be shared among %d attention heads",
			     channels, heads);
}

int builder_attention(struct builder *builder, int queries, int keys, int values, int heads)
{
	struct node node = shaped_like(builder, OP_ATTENTION, queries);

	set_input(builder, &node, 1, keys);
	set_input(builder, &node, 2, values);
	expect_heads(builder, heads, node.shape.channels);
	node.groups = heads;
	return builder_append(builder, &node);
}

int builder_attention_pool(struct builder *builder, int keys, int values, struct tensor query,
			   struct attention_pool pool)
{
	struct node node = shaped_like(builder, OP_ATTENTION_POOL, keys);

	set_input(builder, &node, 1, values);
	expect_heads(builder, pool.heads, node.shape.channels);
	expect_count(builder, &query, node.shape.channels);
	if (pool.grid.channels != node.shape.channels ||
	    shape_size(pool.grid) != shape_size(node.shape) ||
	    pool.side > MIN(pool.grid.height, pool.grid.width))
		builder_fail(builder, "the tokens of an attention pooling do not fill its grid");
	node.parameters[PARAMETER_QUERY] = query;
	node.pool = pool;
	node.shape.height = 1;
	node.shape.width = 1 + pool.side * pool.side;
	return builder_append(builder, &node);
}

int builder_first_token(struct builder *builder, int input)
{
	struct node node = shaped_like(builder, OP_FIRST_TOKEN, input);

	node.shape.height = 1;
	node.shape.width = 1;
	return builder_append(builder, &node);
}

int builder_curve(struct builder *builder, enum curve curve, int input)
{
	struct node node = shaped_like(builder, OP_CURVE, input);

	node.curve = curve;
	return builder_append(builder, &node);
}

int builder_gate(struct builder *builder, int input, int gains)
{
	struct node node = shaped_like(builder, OP_GATE, input);
	struct shape shape = builder_shape(builder, gains);

	if (shape_positions(shape) != 1 || shape.channels != node.shape.channels)
		builder_fail(builder, "one factor of a product must have a single value a channel");
	node.inputs[1] = gains;
	return builder_append(builder, &node);
}

int builder_concatenate(struct builder *builder, int a, int b)
{
	struct node node = shaped_like(builder, OP_CONCATENATE, a);

	set_input(builder, &node, 1, b);
	node.shape.channels += builder_shape(builder, b).channels;
	return builder_append(builder, &node);
}

int builder_slice(struct builder *builder, int input, int first, int count)
{
	struct node node = shaped_like(builder, OP_SLICE, input);

	if (first < 0 || count > node.shape.channels - first)
		builder_fail(builder, "a slice reaches past the last channel");
	node.first_channel = first;
	node.shape.channels = count;
	return builder_append(builder, &node);
}

int builder_shuffle(struct builder *builder, int input, int groups)
{
	struct node node = shaped_like(builder, OP_SHUFFLE, input);

	if (groups < 1 || node.shape.channels % groups)
		builder_fail(builder, "%d channels do not make %d groups", node.shape.channels,
			     groups);
	node.groups = groups;
	return builder_append(builder, &node);
}
