// SPDX-License-Identifier: MIT
/* The CPU backend: each step goes to our own kernels, to oneDNN, or else to the reference. */
#include <math.h>
#include <stdlib.h>

#include "engine/cpu/onednn.h"
#include "engine/cpu/own_kernels.h"
#include "kernels/cpu/vector.h"

/* At most one of the first three is set. With none, run() does the step itself. */
struct kernel {
	struct own_kernel *own;
	struct primitive *primitive;
	void *reference;
	float *parameters[NODE_PARAMETERS];
};

static int prepare(void **result, size_t *scratch_size, const struct step *step, struct error *err)
{
	struct kernel *kernel = calloc(1, sizeof(*kernel));
	size_t tokens = shape_positions(step->node->shape);
	int ret;

	*result = kernel;
	if (!kernel)
		return error_memory(err);
	ret = own_kernel_create(&kernel->own, scratch_size, step, err);
	if (ret || kernel->own)
		return ret;
	switch (step->node->op) {
	case OP_CONVOLUTION:
	case OP_LINEAR:
	case OP_MAX_POOL:
	case OP_AVERAGE_POOL:
		return primitive_create(&kernel->primitive, scratch_size, step, err);
	case OP_ATTENTION:
		*scratch_size = tokens * tokens * sizeof(float);
		return 0;
	case OP_LAYER_NORM:
	case OP_CURVE:
	case OP_GATE:
		return node_load_parameters(step->node, kernel->parameters, err);
	default: /* these are nearly always fused into a filter, or take very little time */
		return reference_backend.prepare(&kernel->reference, scratch_size, step, err);
	}
}

/* One head at a time, so that its scores stay in the cache. */
static int run_attention(const struct node *node, const struct operands *operands,
			 struct error *err)
{
	int tokens = (int)shape_positions(node->shape), channels = node->shape.channels;
	int depth = channels / node->groups, ret = 0;
	float *scores = operands->scratch;
	struct matrix queries = { .rows = tokens, .columns = depth, .stride = channels };
	struct matrix keys = {
		.rows = depth, .columns = tokens, .stride = channels, .transposed = true
	};
	struct matrix weights = {
		.values = scores, .rows = tokens, .columns = tokens, .stride = tokens
	};
	struct matrix values = queries;

	for (int at = 0; !ret && at < channels; at += depth) {
		queries.values = operands->in[0] + at;
		keys.values = operands->in[1] + at;
		values.values = operands->in[2] + at;
		ret = matrix_multiply(scores, tokens, false, 1 / sqrtf((float)depth), queries, keys,
				      err);
		if (ret)
			return ret;
		for (size_t row = 0; row < (size_t)tokens; row++)
			cpu_softmax(scores + row * tokens, tokens);
		ret = matrix_multiply(operands->out + at, channels, false, 1, weights, values, err);
	}
	return ret;
}

static int run(const void *opaque, const struct step *step, const struct operands *operands,
	       struct error *err)
{
	const struct kernel *kernel = opaque;
	const struct node *node = step->node;

	if (kernel->own)
		return own_kernel_run(kernel->own, step, operands);
	if (kernel->primitive)
		return primitive_run(kernel->primitive, operands, err);
	if (kernel->reference)
		return reference_backend.run(kernel->reference, step, operands, err);
	if (node->op == OP_ATTENTION)
		return run_attention(node, operands, err);
	if (node->op == OP_LAYER_NORM)
		cpu_layer_norm(operands->out, operands->in[0], node->shape,
			       kernel->parameters[PARAMETER_WEIGHT],
			       kernel->parameters[PARAMETER_BIAS], node->epsilon);
	else if (node->op == OP_CURVE)
		cpu_curve(operands->out, operands->in[0], shape_size(node->shape), node->curve);
	else
		cpu_scale(operands->out, operands->in[0], node->shape, operands->in[1]);
	return 0;
}

static void release(void *opaque)
{
	struct kernel *kernel = opaque;

	own_kernel_destroy(kernel->own);
	primitive_destroy(kernel->primitive);
	for (int i = 0; i < NODE_PARAMETERS; i++)
		free(kernel->parameters[i]);
	if (kernel->reference)
		reference_backend.release(kernel->reference);
	free(kernel);
}

const struct backend cpu_backend = {
	.fuses = true,
	.describe = onednn_describe,
	.prepare = prepare,
	.run = run,
	.release = release,
};
