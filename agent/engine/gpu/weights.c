// SPDX-License-Identifier: MIT
/* A layer's parameters, folded, in fp16 and in the order that the device wants. */
#include <math.h>
#include <stdlib.h>

#include "engine/gpu/network.h"
#include "kernels/cpu/vector.h"
#include "kernels/reference/half.h"

static int upload(const struct network *network, half **device, const float *values, size_t count,
		  struct error *err)
{
	half *halves;
	int ret;

	if (!values)
		return 0;
	for (size_t i = 0; i < count; i++)
		if (fabsf(values[i]) > HALF_MAX)
			return error_set(err, -ERANGE, "the model has weights too large for fp16");
	halves = malloc((count + 1) * sizeof(*halves));
	if (!halves)
		return error_memory(err);
	cpu_to_half(halves, values, count);
	ret = gpu_upload(network->gpu, network->queue, (void **)device, halves,
			 count * sizeof(*halves), err);
	free(halves);
	return ret;
}

static int load_filter(const struct network *network, struct layer *layer, const struct step *step,
		       struct error *err)
{
	const struct node *node = step->node;
	size_t outputs = node->shape.channels, inputs = step->in_shape.channels / node->groups;
	size_t taps = (size_t)node->window.height * node->window.width;
	size_t padded = node->inputs[0] ? inputs : CUDA_INPUT_CHANNELS;
	float *ordered = calloc(outputs * taps * padded, sizeof(*ordered)), *weights, *bias;
	int ret;

	if (!ordered)
		return error_memory(err);
	ret = step_load_filter(step, &weights, &bias, err);
	if (ret)
		goto out;
	/* From PyTorch's order to channels-last, with zeros for the input's spare channel. */
	for (size_t output = 0, at = 0; output < outputs; output++)
		for (size_t input = 0; input < inputs; input++)
			for (size_t tap = 0; tap < taps; tap++)
				ordered[(output * taps + tap) * padded + input] = weights[at++];
	ret = upload(network, &layer->weight, ordered, outputs * taps * padded, err);
	if (!ret)
		ret = upload(network, &layer->bias, bias, outputs, err);
out:
	free(weights);
	free(bias);
	free(ordered);
	return ret;
}

static int load_other(const struct network *network, struct layer *layer, const struct node *node,
		      struct error *err)
{
	float *values[NODE_PARAMETERS];
	int ret = node_load_parameters(node, values, err);
	float *weight = values[PARAMETER_WEIGHT], *bias = values[PARAMETER_BIAS];

	for (int c = 0; !ret && node->op == OP_BATCH_NORM && c < node->shape.channels; c++) {
		weight[c] /= sqrtf(values[PARAMETER_VARIANCE][c] + node->epsilon);
		bias[c] -= values[PARAMETER_MEAN][c] * weight[c];
	}
	if (!ret)
		ret = upload(network, &layer->weight, weight,
			     node->parameters[PARAMETER_WEIGHT].count, err);
	if (!ret)
		ret = upload(network, &layer->bias, bias, node->parameters[PARAMETER_BIAS].count,
			     err);
	for (int i = 0; i < NODE_PARAMETERS; i++)
		free(values[i]);
	return ret;
}

int layer_load(struct network *network, int index, struct error *err)
{
	struct layer *layer = &network->layers[index];
	const struct step *step = &network->plan.steps[index];

	if (index == network->plan.step_count)
		return load_other(network, layer, graph_classifier(network->graph), err);
	if (step_is_filter(step))
		return load_filter(network, layer, step, err);
	return load_other(network, layer, step->node, err);
}
