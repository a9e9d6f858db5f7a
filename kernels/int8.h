/* SPDX-License-Identifier: MIT */
/*
 * Filters in 8-bit arithmetic. An activation is a code from 0 to 255, and a weight a whole number
 * within INT8_WEIGHT_LIMIT. Every set of kernels gives the same sums. Any threads may share
 * packed weights, which must be aligned to 64 bytes.
 */
#pragma once

#include "kernels/shapes.h"

/*
 * Without VNNI, two products are added in 16 bits: 2 * 255 * 64 is the most that cannot saturate.
 */
#define INT8_WEIGHT_LIMIT 64
#define INT8_CODE_LIMIT 255
/* The most products in a sum that 32 bits can hold. */
#define INT8_DEPTH_LIMIT (INT32_MAX / (INT8_CODE_LIMIT * INT8_WEIGHT_LIMIT))
/* A filter's output channels are a multiple of it. */
#define INT8_CHANNELS 16

enum int8_activation {
	INT8_IDENTITY,
	INT8_RELU,
	INT8_GELU, /* only in a filter that does not accumulate */
};

/* A value's code is value * gain + zero, rounded and clamped. */
struct int8_scaling {
	const float *gain, *zero; /* by channel, and repeated up to int8_period() */
};

/* The fewest values that are whole positions and whole vectors. */
static inline size_t int8_period(size_t channels)
{
	return channels % INT8_CHANNELS ? channels * INT8_CHANNELS : channels;
}

/*
 * A convolution with one group, or a linear layer. An output is sum * scale + bias, plus its old
 * value times old_scale, and then goes through the activation. Except after a GELU, a quantised
 * output is only rounded and clamped, so its scale and zero point must be folded into those three.
 */
struct int8_filter {
	struct shape in, out;
	struct window window;
	bool coded_in, coded_out; /* codes in bytes, and not values in floats */
	struct int8_scaling in_coding, gelu_coding;
	const uint8_t *padding; /* the code of zero, by input channel */
	const int8_t *weights; /* packed by the kernels that run it */
	const float *scale, *bias; /* by output channel */
	const float *old_scale; /* likewise; NULL unless it accumulates */
	enum int8_activation activation;
};

/* Sizes count bytes. */
struct int8_kernels {
	size_t (*packed_size)(const struct int8_filter *filter);
	size_t (*scratch_size)(const struct int8_filter *filter);
	/*
	 * @packed starts as zeros. @weights are one output channel's, as reference_convolution()
	 * has them.
	 */
	void (*pack)(const struct int8_filter *filter, int8_t *packed, const int8_t *weights,
		     size_t channel);
	void (*run)(const struct int8_filter *filter, void *out, const void *in, void *scratch);
};
