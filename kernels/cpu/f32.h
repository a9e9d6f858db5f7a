/* SPDX-License-Identifier: MIT */
/*
 * Filters and attention for processors with wide vectors and fused multiply-add. The code in
 * f32/ is written once, and compiled for each instruction set into one of these tables. Any
 * threads may share packed weights. Those and the scratch must be aligned to 64 bytes.
 */
#pragma once

#include "kernels/cpu/multiply.h"

/* A filter's output channels, Winograd's input channels and a head's depth are multiples of it. */
#define F32_CHANNELS 16
#define WINOGRAD_TILE 4
#define WINOGRAD_POINTS 36
#define STEM_CHANNELS 4
#define STRASSEN_CHANNELS 128 /* its inputs and outputs are multiples of it */

enum f32_activation {
	F32_IDENTITY,
	F32_RELU,
	F32_GELU,
};

/* A convolution with one group, or a linear layer. */
struct f32_filter {
	struct shape in, out;
	struct window window;
	const float *weights; /* packed by the method that runs it */
	const float *bias;
	bool accumulates; /* adds to what the output holds, before the activation */
	enum f32_activation activation;
	bool skips_zeros; /* if it has no GELU, and enough of its input is zero */

	/* A stem that does not accumulate can give the result of a max pool instead. */
	struct shape pooled; /* all zero if it does not */
	struct window pool;
};

/* Sizes count floats. */
struct f32_method {
	size_t (*packed_size)(const struct f32_filter *filter);
	size_t (*scratch_size)(const struct f32_filter *filter);
	/* @packed starts as zeros. @weights are in the order of reference_convolution(). */
	void (*pack)(const struct f32_filter *filter, float *packed, const float *weights);
	void (*run)(const struct f32_filter *filter, float *out, const float *in, float *scratch);
};

enum f32_method_kind {
	F32_PRODUCT, /* any window */
	F32_STEM, /* at most STEM_CHANNELS inputs */
	F32_WINOGRAD, /* 3x3, a stride of 1, no GELU: 1/4 of the products, 4 times the weights */
	F32_SMALL_WINOGRAD, /* the same, but the weights are transformed in use */
	F32_STRASSEN, /* a linear layer: 7/8 of the products, 7/4 of the weights */
	F32_METHOD_COUNT
};

/*
 * The steps of Winograd's method, for a caller that does the products. A tile has WINOGRAD_POINTS
 * rows of channels, which are @point floats apart. Channels come in multiples of F32_CHANNELS.
 */
struct f32_tiles {
	void (*from_inputs)(const struct f32_filter *filter, float *points, size_t point,
			    const float *in, size_t tile);
	/* Each point and each of the taps, which go row by row, is a part of one panel. */
	void (*from_weights)(float *points, size_t point, const float *const taps[9], size_t rows,
			     size_t columns);
	/* Channels @first up to @end, with the filter's bias and activation. */
	void (*to_outputs)(const struct f32_filter *filter, float *out, const float *points,
			   size_t point, size_t tile, size_t first, size_t end);

	/* Products of these with the inputs' points are the points of the weights' gradient. */
	void (*from_gradients)(const struct f32_filter *filter, float *points, size_t point,
			       const float *gradient, size_t tile);
	void (*to_weights)(float *taps, size_t tap, const float *points, size_t point, size_t count,
			   bool accumulates);
};

struct f32_kernels {
	int lanes;
	size_t sparse_cache; /* bytes of first-level cache that skipping zeros needs */
	struct f32_method methods[F32_METHOD_COUNT];

	size_t (*attention_scratch_size)(struct shape shape, int heads);
	/* As reference_attention(), for the first @wanted tokens alone. */
	void (*attention)(float *out, const float *queries, const float *keys, const float *values,
			  struct shape shape, int heads, int wanted, float *scratch);

	size_t panel_width;
	/* Does the columns that fill whole vectors, and returns how many those are. */
	size_t (*multiply)(const struct multiplication *product);
	struct f32_tiles tiles;
};

/* NULL if this processor lacks the instructions. */
const struct f32_kernels *f32_avx2(void);
const struct f32_kernels *f32_avx512(void);
