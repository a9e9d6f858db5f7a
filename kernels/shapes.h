/* SPDX-License-Identifier: MIT */
/*
 * The shapes that kernels work on. Activations are dense and channels-last (NHWC); a
 * transformer's tokens are the positions of one row. No kernel allocates or does I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct shape {
	int height, width, channels;
};

static inline size_t shape_positions(struct shape shape)
{
	return (size_t)shape.height * shape.width;
}

static inline size_t shape_size(struct shape shape)
{
	return shape_positions(shape) * shape.channels;
}

/* The sliding window of a convolution or a pooling. */
struct window {
	int height, width;
	int stride;
	int pad_y, pad_x; /* before the first row and column; the output's shape sets the rest */
	int counts_padding; /* if not zero, an average takes the padding as zeros */
};

/* The activations that are never fused into a filter. */
enum curve {
	CURVE_RELU6,
	CURVE_SIGMOID,
	CURVE_SILU, /* x * sigmoid(x) */
	CURVE_HARD_SIGMOID, /* relu6(x + 3) / 6 */
	CURVE_HARD_SWISH, /* x times that */
	CURVE_TANH_GELU, /* x * sigmoid(TANH_GELU_LINEAR * x + TANH_GELU_CUBIC * x^3) */
};

#define TANH_GELU_LINEAR 1.5957691216057308f /* twice the root of 2 / pi */
#define TANH_GELU_CUBIC (0.044715f * TANH_GELU_LINEAR)

/*
 * Pooling by the attention of one query, over tokens that form a grid. It gives one position for
 * the whole grid, and then one for each of @side by @side regions that divide it, row by row.
 */
struct attention_pool {
	struct shape grid;
	int heads, side;
};

/* A number in IEEE 754's binary16 format. */
typedef uint16_t half;

#define HALF_NAN 0x7e00

static inline bool half_is_finite(half value)
{
	return (value & 0x7c00) != 0x7c00;
}
