/* SPDX-License-Identifier: MIT */
/*
 * A convolution, a strip of positions at a time. Its input is first copied as codes with the
 * padding around them, unless it has that form already. Each row of a window is padded to a
 * multiple of four with weights of zero.
 */
#pragma once

#include "kernels/cpu/int8/microkernel.h"

#define BLOCK_ROWS ((size_t)40 * STRIP_ROWS)
#define SMALL_BLOCK_ROWS ((size_t)8 * STRIP_ROWS)
#define RESIDENT_LIMIT ((size_t)256 * 1024) /* weights that the cache keeps from block to block */

static size_t run_size(const struct int8_filter *filter)
{
	return round_up((size_t)filter->window.width * filter->in.channels, QUAD);
}

static size_t panel_size(const struct int8_filter *filter)
{
	return filter->window.height * run_size(filter) * PANEL;
}

static size_t packed_size(const struct int8_filter *filter)
{
	return div_round_up(filter->out.channels, PANEL) * panel_size(filter);
}

/* All that the windows cover. */
static struct shape staged_shape(const struct int8_filter *filter)
{
	const struct window *window = &filter->window;

	return (struct shape){ .height = (filter->out.height - 1) * window->stride + window->height,
			       .width = (filter->out.width - 1) * window->stride + window->width,
			       .channels = filter->in.channels };
}

static bool needs_staging(const struct int8_filter *filter)
{
	struct shape staged = staged_shape(filter);

	return !filter->coded_in || filter->window.pad_y || filter->window.pad_x ||
		staged.height > filter->in.height || staged.width > filter->in.width ||
		filter->in.channels % QUAD;
}

static size_t scratch_size(const struct int8_filter *filter)
{
	return needs_staging(filter) ? shape_size(staged_shape(filter)) + QUAD : 0;
}

TARGET_FUNCTION void pack(const struct int8_filter *filter, int8_t *packed, const int8_t *weights,
			  size_t channel)
{
	size_t inputs = filter->in.channels, width = filter->window.width,
	       taps = filter->window.height * width;

	packed += channel / PANEL * panel_size(filter) + channel % PANEL * QUAD;
	for (size_t tap = 0; tap < taps; tap++) {
		size_t at = tap / width * run_size(filter) + tap % width * inputs, c = 0;

		for (; taps == 1 && c + QUAD <= inputs; c += QUAD, at += QUAD)
			memcpy(packed + at * PANEL, weights + c, QUAD);
		for (; c < inputs; c++, at++)
			packed[at / QUAD * QUAD * PANEL + at % QUAD] = weights[c * taps + tap];
	}
}

static uint8_t *pad(const struct int8_filter *filter, uint8_t *out, size_t positions)
{
	for (; positions--; out += filter->in.channels)
		memcpy(out, filter->padding, filter->in.channels);
	return out;
}

TARGET_FUNCTION void stage(const struct int8_filter *filter, uint8_t *out, const void *in)
{
	struct shape staged = staged_shape(filter);
	size_t channels = staged.channels, left = min_size(filter->window.pad_x, staged.width);
	size_t middle = min_size(filter->in.width, staged.width - left);

	for (long y = -filter->window.pad_y; y < staged.height - filter->window.pad_y; y++) {
		size_t at = y * filter->in.width * channels;

		if (y < 0 || y >= filter->in.height) {
			out = pad(filter, out, staged.width);
			continue;
		}
		out = pad(filter, out, left);
		if (filter->coded_in)
			memcpy(out, (const uint8_t *)in + at, middle * channels);
		else
			encode(out, (const float *)in + at, middle * channels, filter->in_coding,
			       channels);
		out = pad(filter, out + middle * channels, staged.width - left - middle);
	}
}

/* Some positions of the output, from @at values on, and one panel's channels there. */
struct tile {
	size_t at, rows, column, columns;
};

TARGET_FUNCTION void run_gelu_strip(const struct int8_filter *filter, struct strip strip, void *out,
				    struct tile tile)
{
	const struct int8_scaling *coding = &filter->gelu_coding;
	float values[STRIP_ROWS][PANEL];

	strip.out = values;
	strip.out_stride = PANEL;
	strip.coded = false;
	strip_for(tile.rows, tile.columns)(&strip);
	for (size_t r = 0; r < tile.rows; r++, tile.at += filter->out.channels) {
		for (size_t c = 0; c < tile.columns; c += LANES) {
			vector value = gelu(load(values[r] + c));

			if (!filter->coded_out) {
				store((float *)out + tile.at + c, value);
				continue;
			}
			value = multiply_add(value, load(coding->gain + tile.column + c),
					     load(coding->zero + tile.column + c));
			store_codes((uint8_t *)out + tile.at + c, &value, 1);
		}
	}
}

/* @strip has the block's windows and the panel. If @cold, the next panel is prefetched. */
TARGET_FUNCTION void run_panel(const struct int8_filter *filter, struct strip strip, void *out,
			       struct tile tile, bool cold)
{
	size_t strips = div_round_up(tile.rows, STRIP_ROWS), height = tile.rows / strips,
	       taller = tile.rows % strips;

	strip.scale = filter->scale + tile.column;
	strip.bias = filter->bias + tile.column;
	strip.old_scale = filter->old_scale ? filter->old_scale + tile.column : NULL;
	strip.next = strip.panel + (cold ? panel_size(filter) : 0);
	strip.next_step =
		cold ? min_size(LINE * sizeof(float), div_round_up(PANEL * QUAD, strips)) : 0;
	for (size_t i = 0; i < strips; i++) {
		tile.rows = height + (i < taller);
		strip.out = (char *)out + tile.at * (strip.coded ? 1 : sizeof(float));
		if (filter->activation == INT8_GELU)
			run_gelu_strip(filter, strip, out, tile);
		else
			strip_for(tile.rows, tile.columns)(&strip);
		strip.windows += tile.rows;
		strip.next += strip.next_step * strip.runs * strip.run_size / QUAD;
		tile.at += tile.rows * strip.out_stride;
	}
}

TARGET_FUNCTION void run(const struct int8_filter *filter, void *out, const void *in, void *scratch)
{
	size_t positions = shape_positions(filter->out), outputs = filter->out.channels;
	bool resident = packed_size(filter) <= RESIDENT_LIMIT, staged = needs_staging(filter);
	size_t block = even_part(positions, resident ? SMALL_BLOCK_ROWS : BLOCK_ROWS);
	size_t step = (size_t)filter->window.stride * filter->in.channels, x = 0;
	size_t width = staged ? staged_shape(filter).width : filter->in.width;
	const uint8_t *windows[BLOCK_ROWS], *line = staged ? scratch : in;
	struct strip strip = { .windows = windows,
			       .runs = filter->window.height,
			       .run_size = run_size(filter),
			       .run_stride = width * filter->in.channels,
			       .out_stride = outputs,
			       .coded = filter->coded_out,
			       .floor = filter->activation == INT8_RELU ? 0 : -INFINITY };

	if (staged)
		stage(filter, scratch, in);
	for (size_t first = 0; first < positions; first += block) {
		struct tile tile = { .rows = min_size(block, positions - first) };

		for (size_t r = 0; r < tile.rows; r++, x++) {
			if (x == (size_t)filter->out.width) {
				line += width * step;
				x = 0;
			}
			windows[r] = line + x * step;
		}
		for (strip.panel = filter->weights; tile.column < outputs; tile.column += PANEL) {
			tile.at = first * outputs + tile.column;
			tile.columns = min_size(PANEL, outputs - tile.column);
			run_panel(filter, strip, out, tile, !first || !resident);
			strip.panel += panel_size(filter);
		}
	}
}

static const struct int8_kernels table = {
	.packed_size = packed_size, .scratch_size = scratch_size, .pack = pack, .run = run
};
