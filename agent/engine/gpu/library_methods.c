// SPDX-License-Identifier: MIT
/* The ways in which the libraries can be asked to do each kind of step. */
#include <math.h>

#include "engine/gpu/network.h"

/* Tensor cores want rows that start on multiples of 16 bytes. */
#define ROW_GRAIN 8

/* A filter that takes each position by itself is a product of matrices. */
static struct gpu_task as_product(struct gpu_task task)
{
	task.kind = GPU_PRODUCT;
	task.rows = task.batch * (int)shape_positions(task.shape);
	task.batch = 1;
	task.columns = task.shape.channels;
	task.depth = task.in_shape.channels;
	task.in.row_stride = task.depth;
	task.weights.row_stride = task.depth;
	task.out.row_stride = task.columns;
	task.transposed = true;
	task.gain = 1;
	return task;
}

static struct method method_of(const char *name, struct gpu_task task)
{
	return (struct method){ .name = name, .tasks = { task }, .task_count = 1 };
}

/* Unfused methods are offered too, since the only fused routine may be a slow fallback. */
static int filter_methods(struct method *methods, const struct step *step, int batch)
{
	const struct node *node = step->node;
	bool pointwise = node->window.height * node->window.width == 1 && node->groups == 1 &&
		shape_positions(node->shape) == shape_positions(step->in_shape) &&
		node->window.stride == 1;
	struct gpu_task task = {
		.kind = GPU_CONVOLUTION,
		.batch = batch,
		.accumulates = step->accumulates,
		.activation = activation_of(step->activation),
		.shape = node->shape,
		.in_shape = step->in_shape,
		.window = node->window,
		.groups = node->groups,
		.alignment = 16,
	};
	int count = 0;

	if (!node->inputs[0])
		task.in_shape.channels = CUDA_INPUT_CHANNELS;
	for (int fused = 1; fused >= 0; fused--) {
		task.fused = fused;
		if (node->op == OP_CONVOLUTION)
			methods[count++] =
				method_of(fused ? "fused convolution" : "convolution", task);
		if (node->op == OP_LINEAR || pointwise)
			methods[count++] =
				method_of(fused ? "fused product" : "product", as_product(task));
	}
	return count;
}

struct shape attention_scores(const struct node *node)
{
	int tokens = (int)shape_positions(node->shape);

	return (struct shape){ .height = 1,
			       .width = tokens,
			       .channels = ROUND_UP(tokens, ROW_GRAIN) };
}

/* Unfused, it takes a head at a time: queries times keys, and their softmax times the values. */
static int attention_methods(struct method *methods, const struct node *node, int batch)
{
	int tokens = (int)shape_positions(node->shape), depth = node->shape.channels / node->groups;
	struct gpu_matrix heads = { .row_stride = node->shape.channels,
				    .item_stride = (int64_t)shape_size(node->shape) };
	struct gpu_matrix scores = { .row_stride = attention_scores(node).channels,
				     .item_stride = (int64_t)shape_size(attention_scores(node)) };
	struct gpu_task fused = {
		.kind = GPU_ATTENTION,
		.batch = batch,
		.fused = true,
		.shape = node->shape,
		.groups = node->groups,
		.gain = 1 / sqrtf((float)depth),
		.alignment = 16,
	};
	struct gpu_task score_task = {
		.kind = GPU_PRODUCT,
		.batch = batch,
		.rows = tokens,
		.columns = tokens,
		.depth = depth,
		.in = heads,
		.weights = heads,
		.out = scores,
		.transposed = true,
		.f32_output = true,
		.gain = fused.gain,
		.alignment = depth % ROW_GRAIN ? sizeof(half) : 16,
	};
	struct gpu_task value_task = {
		.kind = GPU_PRODUCT,
		.batch = batch,
		.rows = tokens,
		.columns = depth,
		.depth = tokens,
		.in = scores,
		.weights = heads,
		.out = heads,
		.gain = 1,
		.alignment = score_task.alignment,
	};

	methods[0] = method_of("fused attention", fused);
	methods[1] = (struct method){ .name = "two products a head",
				      .tasks = { score_task, value_task },
				      .task_count = 2 };
	return 2;
}

static int classifier_methods(struct method *methods, const struct network *network, int batch)
{
	struct gpu_task task = {
		.batch = batch,
		.shape = { .height = 1, .width = 1, .channels = (int)network->class_count },
		.in_shape = { .height = 1, .width = 1, .channels = (int)network->feature_count },
		.window = { .height = 1, .width = 1, .stride = 1 },
		.groups = 1,
		.f32_output = true,
		.alignment = 16,
	};

	methods[0] = method_of("product", as_product(task));
	return 1;
}

int step_methods(struct method methods[METHOD_LIMIT], const struct network *network, int index,
		 int batch)
{
	const struct step *step = &network->plan.steps[index];

	if (index == network->plan.step_count)
		return classifier_methods(methods, network, batch);
	if (step->node->op == OP_ATTENTION)
		return attention_methods(methods, step->node, batch);
	return step_is_filter(step) ? filter_methods(methods, step, batch) : 0;
}
