// SPDX-License-Identifier: MIT
#include "kernels/reference/int8.h"

#include <math.h>
#include <string.h>

#include "kernels/reference/layers.h"

static size_t depth_of(const struct int8_filter *filter)
{
	return (size_t)filter->window.height * filter->window.width * filter->in.channels;
}

static size_t packed_size(const struct int8_filter *filter)
{
	return depth_of(filter) * filter->out.channels;
}

/* As [output channel][y][x][input channel]. */
static void pack(const struct int8_filter *filter, int8_t *packed, const int8_t *weights,
		 size_t channel)
{
	size_t depth = depth_of(filter), inputs = filter->in.channels, taps = depth / inputs;

	for (size_t i = 0; i < depth; i++)
		packed[channel * depth + i % taps * inputs + i / taps] = weights[i];
}

static uint8_t to_code(float value)
{
	return (uint8_t)nearbyintf(fminf(fmaxf(value, 0), INT8_CODE_LIMIT));
}

static uint8_t encode(struct int8_scaling coding, size_t channel, float value)
{
	return to_code(fmaf(value, coding.gain[channel], coding.zero[channel]));
}

static void gather(const struct int8_filter *filter, uint8_t *window, const void *in, long position)
{
	long top = position / filter->out.width * filter->window.stride - filter->window.pad_y;
	long left = position % filter->out.width * filter->window.stride - filter->window.pad_x;
	size_t channels = filter->in.channels;

	for (long y = top; y < top + filter->window.height; y++) {
		for (long x = left; x < left + filter->window.width; x++, window += channels) {
			size_t at = (y * filter->in.width + x) * channels;

			if (y < 0 || y >= filter->in.height || x < 0 || x >= filter->in.width)
				memcpy(window, filter->padding, channels);
			else if (filter->coded_in)
				memcpy(window, (const uint8_t *)in + at, channels);
			else
				for (size_t c = 0; c < channels; c++)
					window[c] = encode(filter->in_coding, c,
							   ((const float *)in)[at + c]);
		}
	}
}

static void finish(const struct int8_filter *filter, void *out, size_t at, int32_t sum)
{
	size_t channel = at % filter->out.channels;
	float value = fmaf((float)sum, filter->scale[channel], filter->bias[channel]);
	uint8_t *codes = out;
	float *values = out;

	if (filter->old_scale)
		value = fmaf(filter->coded_out ? (float)codes[at] : values[at],
			     filter->old_scale[channel], value);
	if (filter->activation == INT8_RELU)
		reference_relu(&value, &value, 1);
	if (filter->activation == INT8_GELU)
		reference_gelu(&value, &value, 1);
	if (!filter->coded_out)
		values[at] = value;
	else if (filter->activation == INT8_GELU)
		codes[at] = encode(filter->gelu_coding, channel, value);
	else
		codes[at] = to_code(value);
}

static void run(const struct int8_filter *filter, void *out, const void *in, void *scratch)
{
	size_t depth = depth_of(filter), outputs = filter->out.channels;
	const uint8_t *window = scratch;

	for (size_t position = 0; position < shape_positions(filter->out); position++) {
		gather(filter, scratch, in, (long)position);
		for (size_t channel = 0; channel < outputs; channel++) {
			int32_t sum = 0;

			for (size_t i = 0; i < depth; i++)
				sum += window[i] * filter->weights[channel * depth + i];
			finish(filter, out, position * outputs + channel, sum);
		}
	}
}

const struct int8_kernels reference_int8 = {
	.packed_size = packed_size, .scratch_size = depth_of, .pack = pack, .run = run
};
