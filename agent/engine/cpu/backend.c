// SPDX-License-Identifier: MIT
/* The CPU backend: for each operator, the fastest code that we have. */
#include <math.h>
#include <stdlib.h>

#include "engine/cpu/onednn.h"
#include "engine/cpu/own_kernels.h"
#include "kernels/cpu/vector.h"

struct kernel {
	const struct method *method;
	struct routine *routine; /* if set, it does the step, and there is no method */
	struct primitive *primitive;
	float *parameters[NODE_PARAMETERS];
	void *reference;
};

struct method {
	int (*prepare)(struct kernel *kernel, size_t *scratch_size, const struct step *step,
		       struct error *err);
	int (*run)(const struct kernel *kernel, const struct step *step,
		   const struct operands *operands, struct error *err);
};

static int prepare_primitive(struct kernel *kernel, size_t *scratch_size, const struct step *step,
			     struct error *err)
{
	return primitive_create(&kernel->primitive, scratch_size, step, err);
}

static int run_primitive(const struct kernel *kernel, const struct step *step,
			 const struct operands *operands, struct error *err)
{
	return primitive_run(kernel->primitive, operands, err);
}

static int prepare_parameters(struct kernel *kernel, size_t *scratch_size, const struct step *step,
			      struct error *err)
{
	return node_load_parameters(step->node, kernel->parameters, err);
}

static int run_layer_norm(const struct kernel *kernel, const struct step *step,
			  const struct operands *operands, struct error *err)
{
	cpu_layer_norm(operands->out, operands->in[0], step->node->shape,
		       kernel->parameters[PARAMETER_WEIGHT], kernel->parameters[PARAMETER_BIAS],
		       step->node->epsilon);
	return 0;
}

static int run_curve(const struct kernel *kernel, const struct step *step,
		     const struct operands *operands, struct error *err)
{
	cpu_curve(operands->out, operands->in[0], shape_size(step->node->shape), step->node->curve);
	return 0;
}

static int run_gate(const struct kernel *kernel, const struct step *step,
		    const struct operands *operands, struct error *err)
{
	cpu_scale(operands->out, operands->in[0], step->node->shape, operands->in[1]);
	return 0;
}

static int prepare_attention(struct kernel *kernel, size_t *scratch_size, const struct step *step,
			     struct error *err)
{
	size_t tokens = shape_positions(step->node->shape);

	*scratch_size = tokens * tokens * sizeof(float);
	return 0;
}

/* One head at a time, so that its scores stay in the cache. */
static int run_attention(const struct kernel *kernel, const struct step *step,
			 const struct operands *operands, struct error *err)
{
	int tokens = (int)shape_positions(step->node->shape), channels = step->node->shape.channels;
	int depth = channels / step->node->groups, ret = 0;
	float *scores = operands->scratch;

	for (int at = 0; !ret && at < channels; at += depth) {
		struct matrix queries = { .values = operands->in[0] + at,
					  .rows = tokens,
					  .columns = depth,
					  .stride = channels };
		struct matrix keys = { .values = operands->in[1] + at,
				       .rows = depth,
				       .columns = tokens,
				       .stride = channels,
				       .transposed = true };
		struct matrix values = { .values = operands->in[2] + at,
					 .rows = tokens,
					 .columns = depth,
					 .stride = channels };
		struct matrix weights = {
			.values = scores, .rows = tokens, .columns = tokens, .stride = tokens
		};

		ret = matrix_multiply(scores, tokens, false, 1 / sqrtf((float)depth), queries, keys,
				      err);
		for (size_t row = 0; row < (size_t)tokens; row++)
			cpu_softmax(scores + row * tokens, tokens);
		if (!ret)
			ret = matrix_multiply(operands->out + at, channels, false, 1, weights,
					      values, err);
	}
	return ret;
}

static int prepare_plain(struct kernel *kernel, size_t *scratch_size, const struct step *step,
			 struct error *err)
{
	return reference_backend.prepare(&kernel->reference, scratch_size, step, err);
}

static int run_plain(const struct kernel *kernel, const struct step *step,
		     const struct operands *operands, struct error *err)
{
	return reference_backend.run(kernel->reference, step, operands, err);
}

static const struct method methods[OP_COUNT] = {
	[OP_CONVOLUTION] = { prepare_primitive, run_primitive },
	[OP_LINEAR] = { prepare_primitive, run_primitive },
	[OP_MAX_POOL] = { prepare_primitive, run_primitive },
	[OP_AVERAGE_POOL] = { prepare_primitive, run_primitive },
	[OP_LAYER_NORM] = { prepare_parameters, run_layer_norm },
	[OP_ATTENTION] = { prepare_attention, run_attention },
	[OP_CURVE] = { prepare_parameters, run_curve },
	[OP_GATE] = { prepare_parameters, run_gate },
};

/* The other operators are nearly always fused into a filter, or take no time to speak of. */
static const struct method plain = { .prepare = prepare_plain, .run = run_plain };

static int prepare(void **result, size_t *scratch_size, const struct step *step, struct error *err)
{
	struct kernel *kernel = calloc(1, sizeof(*kernel));
	int ret;

	*result = kernel;
	if (!kernel)
		return error_memory(err);
	ret = routine_create(&kernel->routine, scratch_size, step, err);
	if (ret || kernel->routine)
		return ret;
	kernel->method = methods[step->node->op].run ? &methods[step->node->op] : &plain;
	return kernel->method->prepare(kernel, scratch_size, step, err);
}

static int run(const void *opaque, const struct step *step, const struct operands *operands,
	       struct error *err)
{
	const struct kernel *kernel = opaque;

	if (kernel->routine)
		return routine_run(kernel->routine, step, operands);
	return kernel->method->run(kernel, step, operands, err);
}

static void release(void *opaque)
{
	struct kernel *kernel = opaque;

	routine_destroy(kernel->routine);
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
