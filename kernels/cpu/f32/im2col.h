/* SPDX-License-Identifier: MIT */
/*
 * A filter as a matrix product, with a row for each output position that holds its window:
 * [y][x][channel]. Long rows are taken in slices, and many rows in blocks that stay in the
 * cache. The weights are packed in the order of their use: [slice][panel][row][column].
 */
#pragma once

#include "kernels/cpu/f32/sparse_matmul.h"

/* A narrow panel of this depth fits the first-level cache; a wide one streams from the second. */
#define SLICE_LIMIT (LANES > 8 ? (size_t)1024 : 512)
#define BLOCK_LIMIT ((size_t)160 * 1024) /* floats in a block of rows */
#define RESIDENT_LIMIT ((size_t)128 * 1024) /* weights that the cache keeps from block to block */
#define SMALL_BLOCK ((size_t)48)

static size_t product_depth(const struct f32_filter *filter)
{
	return (size_t)filter->window.height * filter->window.width * filter->in.channels;
}

static size_t product_slice(const struct f32_filter *filter)
{
	size_t depth = product_depth(filter);

	if (depth <= SLICE_LIMIT)
		return depth;
	return round_up(even_part(depth, SLICE_LIMIT * 3 / 4), SPARSE_DEPTH);
}

static size_t product_packed_size(const struct f32_filter *filter)
{
	return product_depth(filter) * round_up(filter->out.channels, PANEL);
}

static size_t product_block(const struct f32_filter *filter)
{
	if (product_packed_size(filter) <= RESIDENT_LIMIT)
		return SMALL_BLOCK;
	return BLOCK_LIMIT / product_slice(filter);
}

static size_t product_gathered_size(const struct f32_filter *filter)
{
	return product_block(filter) * round_up(product_slice(filter), LINE) + LINE;
}

static size_t product_scratch_size(const struct f32_filter *filter)
{
	return product_gathered_size(filter) +
		(filter->skips_zeros ?
			 sparse_scratch_size(product_block(filter), product_slice(filter)) :
			 0);
}

TARGET_FUNCTION void product_pack(const struct f32_filter *filter, float *packed,
				  const float *weights)
{
	size_t depth = product_depth(filter), slice = product_slice(filter);
	size_t inputs = filter->in.channels, outputs = filter->out.channels, taps = depth / inputs;

	for (size_t column = 0; column < outputs; column += PANEL) {
		for (size_t row = 0, count; row < depth; row += count) {
			size_t first = row / slice * slice, length = min_size(slice, depth - first);
			float *panel = packed + first * round_up(outputs, PANEL) + column * length;

			count = min_size(inputs - row % inputs, first + length - row);
			transpose(panel + (row - first) * PANEL, PANEL,
				  weights + column * depth + row % inputs * taps + row / inputs,
				  depth, taps, min_size(PANEL, outputs - column), count);
		}
	}
}

/* Values @first up to @end of the window whose corner is at @y and @x, in or around the input. */
TARGET_FUNCTION void gather_clipped(const struct f32_filter *filter, float *out, const float *in,
				    long y, long x, long first, long end)
{
	long channels = filter->in.channels, run = filter->window.width * channels;
	long width = filter->in.width * channels, at = first % run;

	for (y += first / run; first < end; y++, at = 0) {
		long count = (long)min_size(run - at, end - first), from = x * channels + at;
		long low = from < 0 ? -from : 0, high = width - from < count ? width - from : count;

		if (y < 0 || y >= filter->in.height)
			high = low;
		if (low || high < count)
			memset(out, 0, count * sizeof(*out));
		if (low < high)
			memcpy(out + low, in + y * width + from + low, (high - low) * sizeof(*out));
		out += count;
		first += count;
	}
}

/* The same slice of @count windows, from output @position on. It may write a vector too many. */
TARGET_FUNCTION void gather(const struct f32_filter *filter, float *out, const float *in,
			    size_t position, size_t count, size_t first, size_t length)
{
	const struct window window = filter->window;
	long channels = filter->in.channels, run = window.width * channels;
	long width = filter->in.width * channels, reach = (long)round_up(run, LANES);
	long row = (long)position / filter->out.width, column = (long)position % filter->out.width;
	bool entire = length == product_depth(filter);

	for (; count--; out += round_up(length, LINE)) {
		long y = row * window.stride - window.pad_y,
		     x = column * window.stride - window.pad_x;

		if (entire && y >= 0 && y + window.height <= filter->in.height && x >= 0 &&
		    x * channels + reach <= width) {
			const float *corner = in + y * width + x * channels;

			for (long i = 0; i < window.height; i++)
				for (long k = 0; k < run; k += LANES)
					store(out + i * run + k, load(corner + i * width + k));
		} else {
			gather_clipped(filter, out, in, y, x, (long)first, (long)(first + length));
		}
		if (++column == filter->out.width) {
			column = 0;
			row++;
		}
	}
}

/* Whether the input already is the matrix. */
static bool is_pointwise(const struct f32_filter *filter)
{
	const struct window *window = &filter->window;

	return window->height == 1 && window->width == 1 && window->stride == 1 && !window->pad_y &&
		!window->pad_x && filter->out.width <= filter->in.width &&
		filter->out.height <= filter->in.height &&
		(filter->out.width == filter->in.width || filter->out.height == 1);
}

TARGET_FUNCTION void product_run_block(const struct f32_filter *filter, float *out, const float *in,
				       float *scratch, size_t position, size_t rows)
{
	size_t depth = product_depth(filter), slice = product_slice(filter);
	size_t outputs = filter->out.channels;
	bool in_place = slice == depth && is_pointwise(filter);
	bool resident = position && product_packed_size(filter) <= RESIDENT_LIMIT;
	struct panel_product product = { .panel = filter->weights,
					 .out_stride = outputs,
					 .rows = rows };

	for (size_t first = 0; first < depth; first += slice) {
		product.depth = min_size(slice, depth - first);
		product.in = in_place ? in + position * depth : scratch;
		product.in_stride = in_place ? depth : round_up(product.depth, LINE);
		product.accumulates = first || filter->accumulates;
		product.activation = first + slice < depth ? F32_IDENTITY : filter->activation;
		product.next_size = resident ? 0 : product.depth * PANEL;
		if (!in_place)
			gather(filter, scratch, in, position, rows, first, product.depth);
		product.out = out + position * outputs;
		product.columns = outputs;
		product.bias = first ? NULL : filter->bias;
		if (filter->skips_zeros &&
		    sparse_multiply(&product, scratch + product_gathered_size(filter))) {
			product.panel += product.depth * outputs;
			continue;
		}
		for (size_t column = 0; column < outputs; column += PANEL) {
			product.out = out + position * outputs + column;
			product.columns = min_size(PANEL, outputs - column);
			product.bias = first ? NULL : filter->bias + column;
			product.cold = in_place && !column;
			product.next = product.panel + product.next_size;
			panel_multiply(&product);
			product.panel += product.depth * PANEL;
		}
	}
}

TARGET_FUNCTION void product_run(const struct f32_filter *filter, float *out, const float *in,
				 float *scratch)
{
	size_t positions = shape_positions(filter->out);
	size_t block = even_part(positions, product_block(filter));

	for (size_t position = 0; position < positions; position += block)
		product_run_block(filter, out, in, scratch, position,
				  min_size(block, positions - position));
}
