/* SPDX-License-Identifier: MIT */
/*
 * A convolution of a picture, whose few channels make whole windows slow to gather. For each
 * row of the output, the rows that it sees are interleaved as [x][y][channel]. Every window is
 * then one run, which overlaps the next. Weights: [panel][x][y][channel][column].
 */
#pragma once

#include "kernels/cpu/f32/im2col.h"

static size_t stem_band_width(const struct f32_filter *filter)
{
	return (size_t)(filter->out.width - 1) * filter->window.stride + filter->window.width;
}

static size_t stem_band_size(const struct f32_filter *filter)
{
	return round_up(stem_band_width(filter) * filter->window.height * filter->in.channels +
				STEM_CHANNELS,
			LINE);
}

static size_t stem_row_size(const struct f32_filter *filter)
{
	return (size_t)filter->out.width * filter->out.channels;
}

static size_t stem_scratch_size(const struct f32_filter *filter)
{
	return stem_band_size(filter) + stem_row_size(filter);
}

TARGET_FUNCTION void stem_pack(const struct f32_filter *filter, float *packed, const float *weights)
{
	size_t height = filter->window.height, width = filter->window.width;
	size_t inputs = filter->in.channels, outputs = filter->out.channels,
	       depth = product_depth(filter);

	for (size_t column = 0; column < outputs; column += PANEL)
		for (size_t tap = 0; tap < height * width; tap++, packed += inputs * PANEL)
			transpose(packed, PANEL,
				  weights + column * depth + tap % height * width + tap / height,
				  depth, height * width, min_size(PANEL, outputs - column), inputs);
}

TARGET_FUNCTION void stem_interleave(const struct f32_filter *filter, float *band, const float *in,
				     long top)
{
	const struct shape shape = filter->in;
	long channels = shape.channels, height = filter->window.height,
	     row = shape.width * channels;
	long x = -filter->window.pad_x, end = x + (long)stem_band_width(filter);
	bool within = top >= 0 && top + height <= shape.height;

	for (; x < end; x++, band += height * channels) {
		long at = top * row + x * channels;

		/* A copy of fixed size is one instruction, and the next overwrites its excess. */
		if (within && x >= 0 && x * channels + STEM_CHANNELS <= row) {
			for (long y = 0; y < height; y++)
				memcpy(band + y * channels, in + at + y * row,
				       STEM_CHANNELS * sizeof(*in));
			continue;
		}
		for (long y = 0; y < height; y++) {
			bool inside =
				x >= 0 && x < shape.width && top + y >= 0 && top + y < shape.height;

			for (long c = 0; c < channels; c++)
				band[y * channels + c] = inside ? in[at + y * row + c] : 0;
		}
	}
}

TARGET_FUNCTION void stem_row(const struct f32_filter *filter, float *out, const float *in,
			      float *band, long y)
{
	struct panel_product product = {
		.out = out,
		.out_stride = filter->out.channels,
		.in = band,
		.in_stride =
			(size_t)filter->window.stride * filter->window.height * filter->in.channels,
		.rows = filter->out.width,
		.depth = product_depth(filter),
		.bias = filter->bias,
		.accumulates = filter->accumulates,
		.activation = filter->activation,
	};
	long top = y * filter->window.stride - filter->window.pad_y;
	long row = (long)filter->in.width * filter->in.channels;

	product.next = in + (top + filter->window.height) * row;
	product.next_size = filter->window.stride * row;
	stem_interleave(filter, band, in, top);
	panels_multiply(product, filter->weights, filter->out.channels);
}

/* Merge one @row of the filter's output into one row of the max pool's. */
TARGET_FUNCTION void stem_pool(const struct f32_filter *filter, float *out, const float *row,
			       bool first)
{
	size_t channels = filter->out.channels;

	for (long x = 0; x < filter->pooled.width; x++, out += channels) {
		long left = x * filter->pool.stride - filter->pool.pad_x;
		size_t from = left < 0 ? 0 : left,
		       end = min_size(left + filter->pool.width, filter->out.width);

		for (size_t c = 0; c < channels; c += LANES) {
			vector largest = first ? broadcast(-INFINITY) : load(out + c);

			for (size_t i = from; i < end; i++)
				largest = at_least(largest, load(row + i * channels + c));
			store(out + c, largest);
		}
	}
}

TARGET_FUNCTION void stem_run(const struct f32_filter *filter, float *out, const float *in,
			      float *scratch)
{
	size_t pooled_size = (size_t)filter->pooled.width * filter->out.channels;
	float *row = scratch + stem_band_size(filter);

	for (long y = 0; y < filter->out.height; y++) {
		stem_row(filter, pooled_size ? row : out + y * stem_row_size(filter), in, scratch,
			 y);
		for (long i = 0; i < filter->pooled.height; i++) {
			long top = i * filter->pool.stride - filter->pool.pad_y;

			if (y >= top && y < top + filter->pool.height)
				stem_pool(filter, out + i * pooled_size, row, !y || y == top);
		}
	}
}
