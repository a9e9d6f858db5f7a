// SPDX-License-Identifier: MIT
/* The int8 backend. Steps that int8_assign_steps() left in fp32 go to the CPU backend. */
#include "engine/plan/backend.h"

#include <stdlib.h>

#include "base/huge_pages.h"
#include "engine/cpu/instruction_set.h"
#include "engine/int8/calibration.h"
#include "kernels/cpu/int8.h"
#include "kernels/cpu/vector.h"
#include "kernels/reference/int8.h"

struct kernel {
	void *fp32; /* the CPU backend's, or NULL */
	const struct int8_kernels *kernels; /* NULL for a pool */
	struct int8_filter filter;
	int8_t *weights;
	size_t weights_size;
	float *tables; /* one allocation for all of the filter's arrays of floats */
	uint8_t *padding;
};

/* Writable views of the filter's arrays, within kernel->tables. */
struct tables {
	float *scale, *bias, *old_scale;
};

static const struct int8_kernels *kernels_within(enum instructions limit)
{
	if (limit > INSTRUCTIONS_AVX2 && int8_vnni())
		return int8_vnni();
	if (limit > INSTRUCTIONS_AVX2 && int8_avx512())
		return int8_avx512();
	if (limit >= INSTRUCTIONS_AVX2 && int8_avx2())
		return int8_avx2();
	return &reference_int8;
}

static struct int8_scaling expand_coding(float *room, const struct int8_coding *coding,
					 size_t channels)
{
	size_t period = int8_period(channels);

	for (size_t i = 0; i < period; i++) {
		room[i] = 1 / coding->step[i % channels];
		room[period + i] = coding->zero[i % channels];
	}
	return (struct int8_scaling){ .gain = room, .zero = room + period };
}

/*
 * Quantise the weights, with the input's scales folded in. The bias corrects the rounding error
 * that the mean input would give.
 */
static int round_weights(struct kernel *kernel, struct tables tables, const struct step *step,
			 struct error *err)
{
	const struct int8_coding *in = step->int8.in;
	size_t taps = (size_t)step->node->window.height * step->node->window.width,
	       depth = taps * step->in_shape.channels;
	float *steps = malloc(depth * (3 * sizeof(float) + 1)), *weights = NULL, *bias = NULL,
	      *means, *zeros;
	int8_t *rounded;
	int ret;

	if (!steps)
		return error_memory(err);
	means = steps + depth;
	zeros = means + depth;
	rounded = (int8_t *)(zeros + depth);
	for (size_t i = 0; i < depth; i++) {
		steps[i] = in->step[i / taps];
		means[i] = in->mean[i / taps];
		zeros[i] = in->zero[i / taps] * steps[i];
	}
	ret = step_load_filter(step, &weights, &bias, err);
	for (size_t c = 0; !ret && c < (size_t)step->node->shape.channels; c++) {
		float *row = weights + c * depth;

		tables.bias[c] = bias[c] - cpu_dot(row, zeros, depth);
		tables.scale[c] = int8_round(rounded, row, steps, depth, taps);
		tables.bias[c] += cpu_dot(row, means, depth);
		kernel->kernels->pack(&kernel->filter, kernel->weights, rounded, c);
	}
	free(weights);
	free(bias);
	free(steps);
	return ret;
}

static void fold_codings(struct tables tables, const struct step *step, bool in_codes)
{
	const struct int8_coding *old = step->int8.old, *out = step->int8.out;

	for (int c = 0; c < step->node->shape.channels; c++) {
		tables.old_scale[c] = old ? old->step[c] : 1;
		tables.bias[c] -= old ? old->zero[c] * old->step[c] : 0;
		if (!in_codes)
			continue;
		tables.scale[c] /= out->step[c];
		tables.old_scale[c] /= out->step[c];
		tables.bias[c] = tables.bias[c] / out->step[c] + out->zero[c];
	}
}

static int prepare_filter(struct kernel *kernel, size_t *scratch_size, const struct step *step,
			  struct error *err)
{
	size_t inputs = step->in_shape.channels, outputs = step->node->shape.channels;
	struct int8_filter *filter = &kernel->filter;
	int ret, limit = instructions_limit(err);
	struct tables tables;

	if (limit < 0)
		return limit;
	*filter = (struct int8_filter){ .in = step->in_shape,
					.out = step->node->shape,
					.window = step->node->window,
					.coded_in = step->int8.coded_in,
					.coded_out = step->int8.out,
					.activation = INT8_IDENTITY };
	if (step->activation)
		filter->activation = step->activation->op == OP_GELU ? INT8_GELU : INT8_RELU;
	kernel->kernels = kernels_within(limit);
	*scratch_size = kernel->kernels->scratch_size(filter);
	kernel->weights_size = kernel->kernels->packed_size(filter);
	filter->weights = kernel->weights = pages_map(kernel->weights_size);
	filter->padding = kernel->padding = malloc(inputs);
	kernel->tables = aligned_alloc(PLAN_ALIGNMENT,
				       (5 * outputs + 2 * int8_period(inputs)) * sizeof(float));
	if (!kernel->weights || !kernel->padding || !kernel->tables)
		return error_memory(err);

	tables = (struct tables){ .scale = kernel->tables,
				  .bias = kernel->tables + outputs,
				  .old_scale = kernel->tables + 2 * outputs };
	filter->scale = tables.scale;
	filter->bias = tables.bias;
	filter->old_scale = step->accumulates ? tables.old_scale : NULL;
	filter->in_coding = expand_coding(kernel->tables + 5 * outputs, step->int8.in, inputs);
	if (filter->coded_out)
		filter->gelu_coding =
			expand_coding(kernel->tables + 3 * outputs, step->int8.out, outputs);
	for (size_t c = 0; c < inputs; c++)
		kernel->padding[c] = (uint8_t)step->int8.in->zero[c];
	ret = round_weights(kernel, tables, step, err);
	if (!ret)
		fold_codings(tables, step, filter->coded_out && filter->activation != INT8_GELU);
	return ret;
}

static int prepare(void **result, size_t *scratch_size, const struct step *step, struct error *err)
{
	struct kernel *kernel = calloc(1, sizeof(*kernel));

	*result = kernel;
	if (!kernel)
		return error_memory(err);
	if (step->int8.in)
		return prepare_filter(kernel, scratch_size, step, err);
	if (step->int8.out)
		return 0;
	return cpu_backend.prepare(&kernel->fp32, scratch_size, step, err);
}

static int run(const void *opaque, const struct step *step, const struct operands *operands,
	       struct error *err)
{
	const struct kernel *kernel = opaque;
	struct int8_filter filter = kernel->filter;

	if (kernel->fp32)
		return cpu_backend.run(kernel->fp32, step, operands, err);
	if (operands->first_only && step->node->op == OP_LINEAR)
		filter.out.height = filter.out.width = 1;
	if (kernel->kernels)
		kernel->kernels->run(&filter, operands->out, operands->in[0], operands->scratch);
	else
		int8_max_pool((uint8_t *)operands->out, step->node->shape,
			      (const uint8_t *)operands->in[0], step->in_shape, step->node->window);
	return 0;
}

static void release(void *opaque)
{
	struct kernel *kernel = opaque;

	if (kernel->fp32)
		cpu_backend.release(kernel->fp32);
	pages_unmap(kernel->weights, kernel->weights_size);
	free(kernel->tables);
	free(kernel->padding);
	free(kernel);
}

const struct backend int8_backend = {
	.fuses = true, .prepare = prepare, .run = run, .release = release
};
