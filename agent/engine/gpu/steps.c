// SPDX-License-Identifier: MIT
/* How each step of a plan is divided between the libraries and our own kernels. */
#include <math.h>

#include "engine/gpu/network.h"

/* Tensor cores want rows that start on multiples of 16 bytes. */
#define ROW_GRAIN 8

static enum cuda_activation activation_of(const struct node *node)
{
	if (node && node->op == OP_RELU)
		return CUDA_RELU;
	return node && node->op == OP_GELU ? CUDA_GELU : CUDA_IDENTITY;
}

static struct gpu_task linear_task(int rows, int columns, int depth)
{
	return (struct gpu_task){
		.kind = GPU_PRODUCT,
		.batch = 1,
		.rows = rows,
		.columns = columns,
		.depth = depth,
		.in = { depth },
		.weights = { depth },
		.out = { columns },
		.transposed = true,
		.gain = 1,
		.alignment = 16,
	};
}

static struct gpu_task filter_task(const struct step *step, int batch)
{
	const struct node *node = step->node;
	struct gpu_task task = { .kind = GPU_CONVOLUTION, .batch = batch, .alignment = 16 };

	if (node->op == OP_LINEAR)
		task = linear_task(batch * (int)shape_positions(node->shape), node->shape.channels,
				   step->in_shape.channels);
	task.shape = node->shape;
	task.in_shape = step->in_shape;
	if (!node->inputs[0])
		task.in_shape.channels = CUDA_INPUT_CHANNELS;
	task.window = node->window;
	task.groups = node->groups;
	task.accumulates = step->accumulates;
	task.activation = activation_of(step->activation);
	task.fused = true;
	return task;
}

/* One head of every photo at a time: queries times keys, and their softmax times the values. */
static void attention_tasks(struct gpu_task tasks[2], const struct node *node, int batch)
{
	int tokens = (int)shape_positions(node->shape), depth = node->shape.channels / node->groups;
	struct gpu_matrix heads = { node->shape.channels, (int64_t)shape_size(node->shape) };
	struct gpu_matrix scores = { ROUND_UP(tokens, ROW_GRAIN) };

	scores.item_stride = (int64_t)tokens * scores.row_stride;
	tasks[0] = (struct gpu_task){
		.kind = GPU_PRODUCT,
		.batch = batch,
		.rows = tokens,
		.columns = tokens,
		.depth = depth,
		.in = heads,
		.weights = heads,
		.out = scores,
		.transposed = true,
		.wide = true,
		.gain = 1 / sqrtf((float)depth),
		.alignment = depth % ROW_GRAIN ? sizeof(half) : 16,
	};
	tasks[1] = (struct gpu_task){
		.kind = GPU_PRODUCT,
		.batch = batch,
		.rows = tokens,
		.columns = depth,
		.depth = tokens,
		.in = scores,
		.weights = heads,
		.out = heads,
		.gain = 1,
		.alignment = tasks[0].alignment,
	};
}

int step_tasks(struct gpu_task tasks[2], const struct step *step, int batch)
{
	if (step_is_filter(step)) {
		tasks[0] = filter_task(step, batch);
		return 1;
	}
	if (step->node->op != OP_ATTENTION)
		return 0;
	attention_tasks(tasks, step->node, batch);
	return 2;
}

struct gpu_task classifier_task(const struct network *network, int batch)
{
	struct gpu_task task =
		linear_task(batch, (int)network->class_count, (int)network->feature_count);

	task.wide = true;
	return task;
}

static size_t score_count(const struct node *node)
{
	return shape_positions(node->shape) * ROUND_UP(shape_positions(node->shape), ROW_GRAIN);
}

size_t step_scratch_size(const struct step *step)
{
	return step->node->op == OP_ATTENTION ?
		score_count(step->node) * (sizeof(float) + sizeof(half)) :
		0;
}

const half *step_input(const struct network *network, const struct program *program,
		       const struct step *step)
{
	return step->node->inputs[0] ? network_value(network, program, step->in[0]) :
				       network->input;
}

static int queue_attention(const struct network *network, const struct program *program, int index,
			   struct error *err)
{
	const struct gpu_operations *operations = network->gpu->operations;
	struct gpu_routine *const *routines = program->choices[index].routines;
	const struct step *step = &network->plan.steps[index];
	int tokens = (int)shape_positions(step->node->shape), channels = step->node->shape.channels;
	float *scores = network->scratch;
	struct cuda_call softmax = {
		.kernel = CUDA_SOFTMAX,
		.batch = program->batch,
		.shape = { 1, tokens, tokens },
		.in_shape = { 1, tokens, ROUND_UP(tokens, ROW_GRAIN) },
		.out = scores + program->batch * score_count(step->node),
		.in = scores,
	};
	int ret = 0;

	for (int at = 0; !ret && at < channels; at += channels / step->node->groups) {
		struct gpu_operands compare = {
			.out = scores,
			.in = network_value(network, program, step->in[0]) + at,
			.weights = network_value(network, program, step->in[1]) + at,
			.workspace = network->workspace,
		};
		struct gpu_operands blend = {
			.out = network_value(network, program, step->out) + at,
			.in = softmax.out,
			.weights = network_value(network, program, step->in[2]) + at,
			.workspace = network->workspace,
		};

		ret = operations->perform(network->queue, routines[0], &compare, err) ?:
			operations->launch(network->queue, &softmax, err)	      ?:
			operations->perform(network->queue, routines[1], &blend, err);
	}
	return ret;
}

static int queue_routine(const struct network *network, const struct program *program, int index,
			 void *out, const half *in, struct error *err)
{
	const struct layer *layer = &network->layers[index];
	struct gpu_operands operands = { out, in, layer->weight, layer->bias, network->workspace };

	return network->gpu->operations->perform(
		network->queue, program->choices[index].routines[0], &operands, err);
}

static int queue_classifier(const struct network *network, const struct program *program,
			    struct error *err)
{
	int index = network->plan.step_count;
	struct shape classes = { 1, 1, (int)network->class_count };
	struct cuda_call top = {
		.kernel = CUDA_TOP,
		.batch = program->batch,
		.shape = classes,
		.in_shape = classes,
		.out = network->labels,
		.in = network->scratch,
		.bias = network->layers[index].bias,
		.kept = network->kept,
	};

	return queue_routine(network, program, index, network->scratch,
			     network_value(network, program, network->plan.out), err) ?:
	       network->gpu->operations->launch(network->queue, &top, err);
}

static struct cuda_call call_for(const struct network *network, const struct program *program,
				 int index)
{
	static const enum cuda_kernel kernels[OP_COUNT] = {
		[OP_LAYER_NORM] = CUDA_LAYER_NORM,
		[OP_MAX_POOL] = CUDA_POOL,
		[OP_AVERAGE_POOL] = CUDA_POOL,
		[OP_FIRST_TOKEN] = CUDA_POOL,
		[OP_EMBED] = CUDA_EMBED,
		[OP_CURVE] = CUDA_CURVE,
		[OP_GATE] = CUDA_GATE,
		[OP_CONCATENATE] = CUDA_CHANNELS,
		[OP_SLICE] = CUDA_CHANNELS,
		[OP_SHUFFLE] = CUDA_CHANNELS,
	};
	const struct step *step = &network->plan.steps[index];
	const struct node *node = step->node;

	return (struct cuda_call){
		.kernel = kernels[node->op] ?: CUDA_POINTWISE,
		.batch = program->batch,
		.shape = node->shape,
		.in_shape = step->in_shape,
		.out = network_value(network, program, step->out),
		.in = step_input(network, program, step),
		.other = operator_input_count(node->op) == 2 ?
			network_value(network, program, step->in[1]) :
			NULL,
		.weight = network->layers[index].weight,
		.bias = network->layers[index].bias,
		.activation = activation_of(step->activation ?: node),
		.window = node->op == OP_FIRST_TOKEN ? (struct window){ 1, 1, 1 } : node->window,
		.curve = node->curve,
		.groups = MAX(node->groups, 1),
		.first_channel = node->first_channel,
		.averages = node->op != OP_MAX_POOL,
		.epsilon = node->epsilon,
	};
}

int step_queue(const struct network *network, const struct program *program, int index,
	       struct error *err)
{
	const struct step *step = &network->plan.steps[index];
	struct cuda_call call;

	if (index == network->plan.step_count)
		return queue_classifier(network, program, err);
	if (step->node->op == OP_ATTENTION)
		return queue_attention(network, program, index, err);

	call = call_for(network, program, index);
	if (step_is_filter(step)) {
		int ret = queue_routine(network, program, index, call.out, call.in, err);

		if (ret || program->choices[index].task.fused)
			return ret;
		/* The bias and the activation are left. */
		call.in = call.out;
		call.weight = NULL;
	}
	return network->gpu->operations->launch(network->queue, &call, err);
}
