// SPDX-License-Identifier: MIT
/* How each step of a plan is divided between the libraries and our own kernels. */
#include "engine/gpu/network.h"

size_t step_scratch_size(const struct step *step)
{
	if (step->node->op != OP_ATTENTION)
		return 0;
	return shape_size(attention_scores(step->node)) * (sizeof(float) + sizeof(half));
}

const half *step_input(const struct network *network, const struct program *program,
		       const struct step *step)
{
	if (step->node->inputs[0])
		return network_value(network, program, step->in[0]);
	return network->input;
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
		.shape = { .height = 1, .width = tokens, .channels = tokens },
		.in_shape = attention_scores(step->node),
		.out = scores + program->batch * shape_size(attention_scores(step->node)),
		.in = scores,
	};
	struct gpu_operands all = {
		.out = network_value(network, program, step->out),
		.in = network_value(network, program, step->in[0]),
		.weights = network_value(network, program, step->in[1]),
		.values = network_value(network, program, step->in[2]),
		.workspace = network->workspace,
	};
	int ret = 0;

	if (program->choices[index].method.tasks[0].fused)
		return operations->perform(network->queue, routines[0], &all, err);
	for (int at = 0; !ret && at < channels; at += channels / step->node->groups) {
		struct gpu_operands score_operands = {
			.out = scores,
			.in = all.in + at,
			.weights = all.weights + at,
			.workspace = network->workspace,
		};
		struct gpu_operands value_operands = {
			.out = (half *)all.out + at,
			.in = softmax.out,
			.weights = all.values + at,
			.workspace = network->workspace,
		};

		ret = operations->perform(network->queue, routines[0], &score_operands, err);
		if (!ret)
			ret = operations->launch(network->queue, &softmax, err);
		if (!ret)
			ret = operations->perform(network->queue, routines[1], &value_operands,
						  err);
	}
	return ret;
}

static int queue_routine(const struct network *network, const struct program *program, int index,
			 void *out, const half *in, struct error *err)
{
	const struct layer *layer = &network->layers[index];
	struct gpu_operands operands = { .out = out,
					 .in = in,
					 .weights = layer->weight,
					 .bias = layer->bias,
					 .workspace = network->workspace };

	return network->gpu->operations->perform(
		network->queue, program->choices[index].routines[0], &operands, err);
}

static int queue_classifier(const struct network *network, const struct program *program,
			    struct error *err)
{
	int index = network->plan.step_count;
	struct shape classes = { .height = 1, .width = 1, .channels = (int)network->class_count };
	struct cuda_call top = {
		.kernel = CUDA_TOP,
		.batch = program->batch,
		.shape = classes,
		.in_shape = classes,
		.out = network->labels,
		.in = network->scratch,
		.bias = network->layers[index].bias,
		.kept = network->kept,
		.independent = network->graph->multi_label,
	};
	int ret;

	ret = queue_routine(network, program, index, network->scratch,
			    network_value(network, program, network->plan.out), err);
	if (ret)
		return ret;
	return network->gpu->operations->launch(network->queue, &top, err);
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
		.window = node->op == OP_FIRST_TOKEN ?
			(struct window){ .height = 1, .width = 1, .stride = 1 } :
			node->window,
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
	bool fused = program->choices[index].method.tasks[0].fused;
	struct cuda_call call;

	if (index == network->plan.step_count)
		return queue_classifier(network, program, err);

	if (step->node->op == OP_ATTENTION)
		return queue_attention(network, program, index, err);

	call = call_for(network, program, index);
	if (step_is_filter(step)) {
		int ret = queue_routine(network, program, index, call.out, call.in, err);

		if (ret || fused)
			return ret;
		/* Our kernel adds the bias and applies the activation. */
		call.in = call.out;
		call.weight = NULL;
	}
	return network->gpu->operations->launch(network->queue, &call, err);
}
