// SPDX-License-Identifier: MIT
/* What the double does in place of a card's kernels and libraries. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include "kernels/cpu/vector.h"
#include "tests/gpu/double.h"
#include "tests/gpu/emulator.h"

static struct cuda_axis reach_axis(struct cuda_axis axis)
{
	return (struct cuda_axis){ .count = axis.count,
				   .stride = axis.stride,
				   .first = double_reach(axis.first),
				   .taps = double_reach(axis.taps),
				   .weights = double_reach(axis.weights) };
}

static void run_on_pictures(struct cuda_call call)
{
	struct cuda_picture *given = call.pictures, reached[128];

	assert(call.batch <= (int)ARRAY_SIZE(reached));
	for (int i = 0; i < call.batch; i++) {
		reached[i] = given[i];
		reached[i].pixels = double_reach(given[i].pixels);
		reached[i].colours = double_reach(given[i].colours);
		reached[i].x = reach_axis(given[i].x);
		reached[i].y = reach_axis(given[i].y);
	}
	call.pictures = reached;
	cuda_launch(&call, NULL);
	for (int i = 0; i < call.batch; i++) {
		given[i].skipped = reached[i].skipped;
		if (call.kernel == CUDA_RESIZE && given[i].marked &&
		    given[i].width == double_setting("OVERFLOW_WIDTH"))
			((half *)call.out)[i * shape_size(call.shape)] = __float2half_rn(INFINITY);
	}
}

void double_run_kernel(struct cuda_call call)
{
	call.out = double_reach(call.out);
	call.in = double_reach(call.in);
	call.other = double_reach(call.other);
	call.weight = double_reach(call.weight);
	call.bias = double_reach(call.bias);
	call.pictures = double_reach(call.pictures);
	call.averages ^= call.kernel == CUDA_POOL && double_setting("WRONG") == WRONG_POOLING;
	call.shape.channels /=
		call.kernel == CUDA_TOP && double_setting("WRONG") == WRONG_RANKING ? 50 : 1;
	if (call.pictures)
		run_on_pictures(call);
	else
		cuda_launch(&call, NULL);
}

static void put(const struct gpu_task *task, const struct gpu_operands *operands, size_t at,
		int channel, float sum)
{
	if (task->accumulates)
		sum += reference_from_half(((half *)operands->out)[at]);
	if (task->fused)
		sum += reference_from_half(operands->bias[channel]);
	if (task->fused && task->activation == CUDA_RELU &&
	    (sum < 0 || (isnan(sum) && double_setting("WRONG") == WRONG_NAN)))
		sum = 0;
	if (task->fused && task->activation == CUDA_GELU)
		sum *= 0.5f * (1 + tanhf(0.7978846f * (sum + 0.044715f * sum * sum * sum)));
	if (task->f32_output)
		((float *)operands->out)[at] = sum;
	else
		((half *)operands->out)[at] = __float2half_rn(sum);
}

static void gather_patch(float *patch, const struct gpu_task *task, const half *in, size_t position)
{
	const struct window *window = &task->window;
	size_t inputs = task->in_shape.channels / task->groups, row = position / task->shape.width;

	in += row / task->shape.height * shape_size(task->in_shape);
	for (int tap = 0; tap < window->height * window->width; tap++, patch += inputs) {
		int y = (int)(row % task->shape.height) * window->stride - window->pad_y +
			tap / window->width;
		int x = (int)(position % task->shape.width) * window->stride - window->pad_x +
			tap % window->width;

		if (y < 0 || y >= task->in_shape.height || x < 0 || x >= task->in_shape.width)
			memset(patch, 0, inputs * sizeof(*patch));
		else
			cpu_from_half(patch,
				      in +
					      ((size_t)y * task->in_shape.width + x) *
						      task->in_shape.channels,
				      inputs);
	}
}

static void convolve(const struct gpu_task *task, const struct gpu_operands *operands, float gain)
{
	int channels = task->shape.channels, outputs = channels / task->groups;
	size_t inputs = task->in_shape.channels / task->groups;
	size_t length = inputs * task->window.height * task->window.width;
	float *weights = malloc((channels + 1) * length * sizeof(float)),
	      *patch = weights + channels * length;

	cpu_from_half(weights, operands->weights, channels * length);
	for (size_t position = 0; position < task->batch * shape_positions(task->shape);
	     position++) {
		for (int c = 0; c < channels; c++) {
			if (c % outputs == 0)
				gather_patch(patch, task, operands->in + c / outputs * inputs,
					     position);
			put(task, operands, position * channels + c, c,
			    gain * cpu_dot(patch, weights + c * length, length));
		}
	}
	free(weights);
}

static void multiply(const struct gpu_task *task, const struct gpu_operands *operands, int item,
		     float gain)
{
	const half *given = operands->weights + item * task->weights.item_stride;
	size_t depth = task->depth, columns = task->columns, stride = task->weights.row_stride;
	float *weights = malloc((columns + 1) * depth * sizeof(float)),
	      *row = weights + columns * depth;

	for (size_t c = 0; c < columns; c++) {
		if (task->transposed)
			cpu_from_half(weights + c * depth, given + c * stride, depth);
		for (size_t d = 0; !task->transposed && d < depth; d++)
			weights[c * depth + d] = reference_from_half(given[d * stride + c]);
	}
	for (size_t r = 0; r < (size_t)task->rows; r++) {
		cpu_from_half(row,
			      operands->in + item * task->in.item_stride + r * task->in.row_stride,
			      depth);
		for (size_t c = 0; c < columns; c++)
			put(task, operands,
			    item * task->out.item_stride + r * task->out.row_stride + c, (int)c,
			    gain * task->gain * cpu_dot(row, weights + c * depth, depth));
	}
	free(weights);
}

static void attend(const struct gpu_task *task, const struct gpu_operands *operands, float gain)
{
	size_t tokens = shape_positions(task->shape), channels = task->shape.channels;
	size_t count = task->batch * tokens * channels, depth = channels / task->groups;
	float *queries = malloc((3 * count + tokens) * sizeof(float));
	float *keys = queries + count, *values = keys + count, *scores = values + count;

	cpu_from_half(queries, operands->in, count);
	cpu_from_half(keys, operands->weights, count);
	cpu_from_half(values, operands->values, count);
	for (size_t at = 0; at < count; at += depth) {
		size_t first = at - at % (tokens * channels) + at % channels;
		float largest = -INFINITY, total = 0;

		for (size_t t = 0; t < tokens; t++) {
			scores[t] = gain * task->gain *
				cpu_dot(queries + at, keys + first + t * channels, depth);
			largest = fmaxf(largest, scores[t]);
		}
		for (size_t t = 0; t < tokens; t++) {
			scores[t] = expf(scores[t] - largest);
			total += scores[t];
		}
		for (size_t d = 0; d < depth; d++) {
			float sum = 0;

			for (size_t t = 0; t < tokens; t++)
				sum += scores[t] * values[first + t * channels + d];
			((half *)operands->out)[at + d] = __float2half_rn(sum / total);
		}
	}
	free(queries);
}

void double_run_task(const struct gpu_task *task, struct gpu_operands given, bool wrongly)
{
	struct gpu_operands operands = { .out = double_reach(given.out),
					 .in = double_reach(given.in),
					 .weights = double_reach(given.weights),
					 .bias = double_reach(given.bias),
					 .values = double_reach(given.values) };

	assert(((uintptr_t)given.out | (uintptr_t)given.in | (uintptr_t)given.weights) %
		       task->alignment ==
	       0);
	assert((uintptr_t)given.workspace % 256 == 0 && given.out != given.in);
	((char *)double_reach(given.workspace))[task->workspace_size - 1] = 0;
	if (task->kind == GPU_CONVOLUTION)
		convolve(task, &operands, wrongly ? 1.1f : 1);
	if (task->kind == GPU_ATTENTION)
		attend(task, &operands, wrongly ? 1.1f : 1);
	for (int item = 0; task->kind == GPU_PRODUCT && item < task->batch; item++)
		multiply(task, &operands, item, wrongly ? 1.1f : 1);
}

void double_run_decoder(const struct gpu_jpeg *given)
{
	struct jpeg_error_mgr errors;
	struct jpeg_decompress_struct jpeg = { .err = jpeg_std_error(&errors) };
	long wrong = double_setting("WRONG");

	if (given->width == double_setting("SKIPPED_WIDTH"))
		return;
	jpeg_create_decompress(&jpeg);
	jpeg_mem_src(&jpeg, given->data, given->size);
	jpeg_read_header(&jpeg, TRUE);
	assert(!jpeg.progressive_mode && !jpeg.arith_code && jpeg.num_components < 4);
	assert(given->shrink == 1 || double_setting("SHRINKS"));
	jpeg.scale_denom = given->shrink;
	jpeg.out_color_space = JCS_RGB;
	if (wrong == WRONG_DECODING || (wrong == WRONG_LARGE && jpeg.image_width > 150))
		jpeg.out_color_space = JCS_EXT_BGR;
	jpeg_start_decompress(&jpeg);
	assert((int)jpeg.output_width == given->width && (int)jpeg.output_height == given->height);
	for (int y = 0; y < given->height; y++)
		jpeg_read_scanlines(
			&jpeg, &(JSAMPROW){ double_reach(given->pixels + y * given->pitch) }, 1);
	jpeg_destroy_decompress(&jpeg);
}
