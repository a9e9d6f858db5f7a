/* SPDX-License-Identifier: MIT */
/*
 * Our CUDA kernels, and what each is given. Activations and parameters are fp16, in batches of
 * dense channels-last tensors of fewer than 2^31 values; sums are fp32. Every pointer is to
 * device memory, and those to activations and parameters are aligned to 16 bytes.
 */
#pragma once

#include "kernels/shapes.h"

/* Red, green, blue and a zero: tensor cores cannot take three. */
#define CUDA_INPUT_CHANNELS 4

/* A colour table has a four-byte sRGB pixel for every fifth level, as [red][green][blue]. */
#define CUDA_COLOUR_STEP 5
#define CUDA_COLOUR_SIDE (255 / CUDA_COLOUR_STEP + 1)

/*
 * nvJPEG may skip a picture silently. So known bytes, called marks, are written where it should
 * decode, and are looked for afterwards. A picture needs rows of at least this many bytes for that.
 */
#define CUDA_MARK_BYTES 12

enum cuda_kernel {
	/* Of @pictures. */
	CUDA_MARK, /* leave marks in those that are @marked, for the decoder to overwrite */
	CUDA_FIND_MARKS, /* set @skipped in those that still have one */
	CUDA_RESIZE, /* crop, resize, convert, turn and normalise each into @out, of @shape */

	/* From @in to @out. */
	/* @activation(@in * @weight + @bias + @other); the last three may be NULL. */
	CUDA_POINTWISE,
	CUDA_POOL,
	CUDA_CURVE,
	CUDA_GATE, /* times @other, which has one position an item */
	/* Those of @in and then @other, from @first_channel, shuffled among @groups. */
	CUDA_CHANNELS,
	CUDA_EMBED, /* as reference_embed(), with the token as @weight and positions as @bias */
	CUDA_LAYER_NORM,
	CUDA_SOFTMAX, /* of rows of fp32; both have @in_shape, and @shape's channels are used */
	CUDA_TOP, /* of fp32 logits plus @bias: the best @kept classes, as struct cuda_label */

	/* For checking a library's routine. */
	CUDA_FILL, /* @out, with noise if @accumulates and else with NaN */
	CUDA_SPOT_CHECK, /* set *(int *)@out if @other is not the filter's result from those two */
	CUDA_SPOT_CHECK_ATTENTION, /* the same, with the keys as @weight and the values as @bias */
};

enum cuda_activation {
	CUDA_IDENTITY,
	CUDA_RELU,
	CUDA_GELU,
};

/* As struct resample_axis. */
struct cuda_axis {
	int count, stride;
	const int32_t *first, *taps, *weights;
};

struct cuda_picture {
	uint8_t *pixels;
	size_t pitch;
	int width, height, pixel_bytes;
	struct cuda_axis x, y;
	const uint8_t *colours; /* a colour table, or NULL */
	bool reverses_columns, reverses_rows, transposes;
	bool marked, skipped;
};

struct cuda_label {
	uint32_t index;
	float score;
};

struct cuda_call {
	enum cuda_kernel kernel;
	int batch;
	struct shape shape, in_shape; /* of one item of the batch */
	void *out;
	const void *in;
	const half *other, *weight, *bias;
	enum cuda_activation activation;
	struct window window;
	enum curve curve;
	int groups, first_channel, kept;
	unsigned int seed; /* of the noise */
	bool averages, accumulates;
	bool independent; /* each class has a sigmoid of its own, and there is no softmax */
	bool f32_output; /* the result that is checked is fp32 */
	float epsilon;
	struct cuda_picture *pictures;
	float mean[3], deviation[3];
};

#ifdef __cplusplus
extern "C" {
#endif

/* Each queues its own kinds of kernel on @stream. The caller asks CUDA for any error. */
void cuda_launch_preprocess(const struct cuda_call *call, void *stream);
void cuda_launch_elementwise(const struct cuda_call *call, void *stream);
void cuda_launch_row_reductions(const struct cuda_call *call, void *stream);
void cuda_launch_spot_checks(const struct cuda_call *call, void *stream);

#ifdef __cplusplus
}
#endif

static inline void cuda_launch(const struct cuda_call *call, void *stream)
{
	if (call->kernel <= CUDA_RESIZE)
		cuda_launch_preprocess(call, stream);
	else if (call->kernel <= CUDA_EMBED)
		cuda_launch_elementwise(call, stream);
	else if (call->kernel <= CUDA_TOP)
		cuda_launch_row_reductions(call, stream);
	else
		cuda_launch_spot_checks(call, stream);
}
