// SPDX-License-Identifier: MIT
/* The backend that others are checked against: each node through its plain kernel. */
#include <stdlib.h>
#include <string.h>

#include "engine/plan/backend.h"
#include "kernels/reference/attention_pool.h"
#include "kernels/reference/layers.h"

static const char *describe(void)
{
	return "reference kernels";
}

static int prepare(void **kernel, size_t *scratch_size, const struct step *step, struct error *err)
{
	*kernel = calloc(NODE_PARAMETERS, sizeof(float *));
	if (!*kernel)
		return error_memory(err);
	*scratch_size = shape_positions(step->in_shape) * sizeof(float);
	return node_load_parameters(step->node, *kernel, err);
}

static int run(const void *kernel, const struct step *step, const struct operands *operands,
	       struct error *err)
{
	const float *const *parameters = kernel;
	const float *weight = parameters[PARAMETER_WEIGHT], *bias = parameters[PARAMETER_BIAS];
	const struct node *node = step->node;
	const float *in = operands->in[0];
	float *out = operands->out;

	switch (node->op) {
	case OP_CONVOLUTION:
	case OP_LINEAR:
		reference_convolution(out, node->shape, in, step->in_shape, weight, bias,
				      node->window, node->groups);
		return 0;
	case OP_BATCH_NORM:
		reference_batch_norm(out, in, node->shape, weight, bias, parameters[PARAMETER_MEAN],
				     parameters[PARAMETER_VARIANCE], node->epsilon);
		return 0;
	case OP_LAYER_NORM:
		reference_layer_norm(out, in, node->shape, weight, bias, node->epsilon);
		return 0;
	case OP_SCALE:
		reference_scale(out, in, node->shape, weight);
		return 0;
	case OP_RELU:
		reference_relu(out, in, shape_size(node->shape));
		return 0;
	case OP_GELU:
		reference_gelu(out, in, shape_size(node->shape));
		return 0;
	case OP_ADD:
		reference_add(out, in, operands->in[1], shape_size(node->shape));
		return 0;
	case OP_MAX_POOL:
	case OP_AVERAGE_POOL:
		reference_pool(out, node->shape, in, step->in_shape, node->window,
			       node->op == OP_AVERAGE_POOL);
		return 0;
	case OP_EMBED:
		reference_embed(out, node->shape, in, weight, bias);
		return 0;
	case OP_ATTENTION:
		reference_attention(out, in, operands->in[1], operands->in[2], node->shape,
				    node->groups, operands->scratch);
		return 0;
	case OP_ATTENTION_POOL:
		reference_attention_pool(
			&(struct pool_operands){ .pool = node->pool,
						 .query = parameters[PARAMETER_QUERY],
						 .keys = in,
						 .values = operands->in[1],
						 .scratch = operands->scratch },
			out);
		return 0;
	case OP_FIRST_TOKEN:
		memcpy(out, in, shape_size(node->shape) * sizeof(*in));
		return 0;
	case OP_CURVE:
		reference_curve(out, in, shape_size(node->shape), node->curve);
		return 0;
	case OP_GATE:
		reference_scale(out, in, node->shape, operands->in[1]);
		return 0;
	case OP_CONCATENATE:
		reference_concatenate(out, node->shape, in, step->in_shape.channels,
				      operands->in[1]);
		return 0;
	case OP_SLICE:
		reference_slice(out, node->shape, in, step->in_shape.channels, node->first_channel);
		return 0;
	case OP_SHUFFLE:
		reference_shuffle(out, in, node->shape, node->groups);
		return 0;
	case OP_INPUT:
	case OP_COUNT:
		break;
	}
	return error_set(err, -EINVAL, "operator %d cannot be run", node->op);
}

static void release(void *kernel)
{
	for (int i = 0; i < NODE_PARAMETERS; i++)
		free(((float **)kernel)[i]);
	free(kernel);
}

const struct backend reference_backend = {
	.describe = describe,
	.prepare = prepare,
	.run = run,
	.release = release,
};
