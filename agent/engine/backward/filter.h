/* SPDX-License-Identifier: MIT */
/*
 * A convolution or linear layer with its norm folded in, as the methods that multiply it see it.
 * Its weights are a matrix of a row for each output channel, and the columns [y][x][input].
 */
#pragma once

#include "engine/backward/fused_layer.h"
#include "kernels/cpu/windows.h"

struct filter {
	const struct layer_call *call;
	const struct f32_kernels *f32;
	struct windows windows;
	size_t groups, outputs, depth; /* the last two are the rows and columns of one group */
	size_t rows; /* the output positions of all examples */

	/* These lie in the fused layer's prepared weights. */
	float *gains, *shifts, *zeros; /* by output channel; as many zeros as inputs */
	struct panels forward, backward; /* the first group's matrix, transposed and as it is */
	size_t forward_size, backward_size; /* from one group to the next */

	/*
	 * The gradient of the folded weights, as @partials partial sums that are yet to be added
	 * up. Each is a matrix with rows that are @sums_stride apart.
	 */
	float *sums;
	size_t partials, sums_stride;
	float *shared; /* the method's scratch */
};

typedef int filter_pass(const struct filter *filter, struct error *err);

struct filter_method {
	/* Its arithmetic, as a fraction of a direct convolution's. */
	double (*work_fraction)(const struct filter *filter);
	/* Neither of these may fall as the number of examples rises. */
	size_t (*partials)(const struct filter *filter);
	struct fused_memory (*needs)(const struct filter *filter);
	filter_pass *forward, *input_gradient, *weight_gradient;
};

extern const struct filter_method direct_method, winograd_method;

bool winograd_suits(const struct filter *filter);

static inline struct panels filter_group(struct panels first, size_t size, size_t group)
{
	first.values += group * size;
	return first;
}

static inline float *filter_sums(const struct filter *filter, size_t partial, size_t channel)
{
	return filter->sums +
		(partial * filter->groups * filter->outputs + channel) * filter->sums_stride;
}
