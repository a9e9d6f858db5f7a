/* SPDX-License-Identifier: MIT */
/*
 * Winograd's convolution with weights that were transformed beforehand, and are packed as
 * [panel][point][input][column]. A block of tiles goes through all three stages in the cache.
 */
#pragma once

#include "kernels/cpu/f32/packed_matmul.h"
#include "kernels/cpu/f32/winograd_transforms.h"

#define WINOGRAD_RESIDENT ((size_t)160 * 1024) /* weights that the cache keeps */

static size_t winograd_packed_size(const struct f32_filter *filter)
{
	return POINTS * filter->in.channels * round_up(filter->out.channels, PANEL);
}

/* Each block reads all the weights: from the cache if it is small, else as seldom as may be. */
static size_t winograd_block(const struct f32_filter *filter)
{
	return even_part(tile_count(filter),
			 winograd_packed_size(filter) <= WINOGRAD_RESIDENT ? 18 : 54);
}

/* The extra line keeps a tile's points out of each other's sets in the cache. */
static struct spacing winograd_spacing(const struct f32_filter *filter, size_t channels)
{
	size_t point = winograd_block(filter) * channels + LINE;

	return (struct spacing){ .row = SPAN * point, .column = point, .channels = LANES };
}

static size_t winograd_scratch_size(const struct f32_filter *filter)
{
	return SPAN *
		(winograd_spacing(filter, filter->in.channels).row +
		 winograd_spacing(filter, PANEL).row);
}

/* One input channel's weights for a vector of outputs, which are @stride apart. */
TARGET_FUNCTION void winograd_pack_vector(float *packed, size_t point, const float *weights,
					  size_t stride)
{
	vector taps[9], down[3][SPAN], points[SPAN];

	for (size_t lane = 0; lane < LANES; lane++)
		for (size_t i = 0; i < 9; i++)
			taps[i][lane] = weights[lane * stride + i];
	for (size_t x = 0; x < 3; x++)
		weights_to_points(down[x], taps[x], taps[3 + x], taps[6 + x]);
	for (size_t y = 0; y < SPAN; y++) {
		weights_to_points(points, down[0][y], down[1][y], down[2][y]);
		for (size_t x = 0; x < SPAN; x++)
			store(packed + (y * SPAN + x) * point, points[x]);
	}
}

TARGET_FUNCTION void winograd_pack(const struct f32_filter *filter, float *packed,
				   const float *weights)
{
	size_t inputs = filter->in.channels, point = inputs * PANEL;

	for (size_t column = 0; column < (size_t)filter->out.channels; column += LANES) {
		float *panel = packed + column / PANEL * POINTS * point + column % PANEL;

		for (size_t c = 0; c < inputs; c++)
			winograd_pack_vector(panel + c * PANEL, point,
					     weights + (column * inputs + c) * 9, inputs * 9);
	}
}

TARGET_FUNCTION void winograd_run(const struct f32_filter *filter, float *out, const float *in,
				  float *scratch)
{
	size_t inputs = filter->in.channels, outputs = filter->out.channels;
	size_t tiles = tile_count(filter), block = winograd_block(filter);
	struct spacing before = winograd_spacing(filter, inputs),
		       after = winograd_spacing(filter, PANEL);
	struct panel_product product = { .out_stride = PANEL,
					 .in_stride = inputs,
					 .depth = inputs,
					 .next_size = inputs * PANEL };
	float *sums = scratch + SPAN * before.row;

	for (size_t first = 0; first < tiles; first += block) {
		product.rows = min_size(block, tiles - first);
		product.panel = filter->weights;
		for (size_t i = 0; i < product.rows; i++)
			transform_input(filter, scratch + i * inputs, before, in, first + i);
		for (size_t column = 0; column < outputs; column += PANEL) {
			product.columns = min_size(PANEL, outputs - column);
			for (size_t point = 0; point < POINTS; point++) {
				product.in = scratch + point * before.column;
				product.out = sums + point * after.column;
				product.next = product.panel + product.next_size;
				panel_multiply(&product);
				product.panel = product.next;
			}
			for (size_t i = 0; i < product.rows; i++)
				transform_output(filter, out, sums + i * PANEL, after, first + i,
						 column, column + product.columns);
		}
	}
}
