/* SPDX-License-Identifier: MIT */
/*
 * The transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity (Lavin
 * and Gray, 2016). The fractions of the weights' transform are moved to the output's, so that
 * the weights are cheap to transform at every use. Each lane is one channel.
 */
#pragma once

#include "kernels/cpu/f32/vectors.h"

#define SPAN 6 /* of a tile's input */
#define POINTS ((size_t)SPAN * SPAN)

/* Where a transformed tile's points lie: floats to the next row, column and vector of channels. */
struct spacing {
	size_t row, column, channels;
};

static size_t tile_count(const struct f32_filter *filter)
{
	return div_round_up(filter->out.height, WINOGRAD_TILE) *
		div_round_up(filter->out.width, WINOGRAD_TILE);
}

TARGET_INLINE void weights_to_points(vector out[SPAN], vector a, vector b, vector c)
{
	vector near = a + c, far = a + 4 * c;

	out[0] = a;
	out[1] = near + b;
	out[2] = near - b;
	out[3] = far + 2 * b;
	out[4] = far - 2 * b;
	out[5] = c;
}

TARGET_INLINE void inputs_to_points(vector out[SPAN], const vector in[SPAN])
{
	vector near_even = in[4] - 4 * in[2], near_odd = in[3] - 4 * in[1];
	vector far_even = in[4] - in[2], far_odd = in[3] - in[1];

	out[0] = 4 * (in[0] - in[2]) + far_even;
	out[1] = near_even + near_odd;
	out[2] = near_even - near_odd;
	out[3] = far_even + 2 * far_odd;
	out[4] = far_even - 2 * far_odd;
	out[5] = (in[5] - in[3]) - 4 * far_odd;
}

/* Gives 24 times the outputs. */
TARGET_INLINE void points_to_outputs(vector out[WINOGRAD_TILE], const vector in[SPAN])
{
	vector near_even = in[1] + in[2], near_odd = in[1] - in[2];
	vector far_even = in[3] + in[4], far_odd = in[3] - in[4];

	out[0] = far_even - 4 * near_even + 6 * in[0];
	out[1] = 2 * (far_odd - 2 * near_odd);
	out[2] = 4 * (far_even - near_even);
	out[3] = 8 * far_odd - 4 * near_odd + 24 * in[5];
}

/* Bit i of @rows and of @columns says whether that one is inside the input. */
TARGET_INLINE void transform_patch(float *out, struct spacing spacing, const float *in, long corner,
				   struct shape shape, unsigned int rows, unsigned int columns)
{
	vector across[SPAN][SPAN], line[SPAN], points[SPAN];

	for_unrolled(y, SPAN) {
		for_unrolled(x, SPAN)
			line[x] = rows >> y & columns >> x & 1 ?
				load(in + (corner + (long)(y * shape.width + x) * shape.channels)) :
				broadcast(0);
		inputs_to_points(across[y], line);
	}
	for_unrolled(x, SPAN) {
		for_unrolled(y, SPAN)
			line[y] = across[y][x];
		inputs_to_points(points, line);
		for_unrolled(y, SPAN)
			store(out + y * spacing.row + x * spacing.column, points[y]);
	}
}

static unsigned int inside(long first, long size)
{
	unsigned int bits = 0;

	for (long i = 0; i < SPAN; i++)
		bits |= (unsigned int)(first + i >= 0 && first + i < size) << i;
	return bits;
}

/* All the channels of one @tile. */
TARGET_FUNCTION void transform_input(const struct f32_filter *filter, float *out,
				     struct spacing spacing, const float *in, size_t tile)
{
	const unsigned int all = (1 << SPAN) - 1;
	const struct shape shape = filter->in;
	size_t across = div_round_up(filter->out.width, WINOGRAD_TILE);
	long y = (long)(tile / across) * WINOGRAD_TILE - filter->window.pad_y;
	long x = (long)(tile % across) * WINOGRAD_TILE - filter->window.pad_x;
	unsigned int rows = inside(y, shape.height), columns = inside(x, shape.width);
	long corner = (y * shape.width + x) * shape.channels;

	for (long c = 0; c < shape.channels; c += LANES, out += spacing.channels) {
		if ((rows & columns) == all)
			transform_patch(out, spacing, in, corner + c, shape, all, all);
		else
			transform_patch(out, spacing, in, corner + c, shape, rows, columns);
	}
}

TARGET_INLINE void finish_patch(const struct f32_filter *filter, float *out, const float *in,
				struct spacing spacing, vector bias, size_t rows, size_t columns)
{
	vector floor = broadcast(filter->activation == F32_RELU ? 0 : -INFINITY);
	vector across[SPAN][WINOGRAD_TILE], line[SPAN], sums[WINOGRAD_TILE];
	size_t channels = filter->out.channels, width = filter->out.width * channels;
	bool accumulates = filter->accumulates;

	for_unrolled(y, SPAN) {
		for_unrolled(x, SPAN)
			line[x] = load(in + y * spacing.row + x * spacing.column);
		points_to_outputs(across[y], line);
	}
	for_unrolled(x, WINOGRAD_TILE) {
		for_unrolled(y, SPAN)
			line[y] = across[y][x];
		points_to_outputs(sums, line);
		for_unrolled(y, WINOGRAD_TILE) {
			vector value = sums[y] * (1 / 576.f) + bias;
			size_t at = y * width + x * channels;

			if (y < rows && x < columns)
				store(out + at,
				      at_least(floor,
					       accumulates ? value + load(out + at) : value));
		}
	}
}

/* Channels @first up to @end of one @tile. */
TARGET_FUNCTION void transform_output(const struct f32_filter *filter, float *out, const float *in,
				      struct spacing spacing, size_t tile, size_t first, size_t end)
{
	size_t across = div_round_up(filter->out.width, WINOGRAD_TILE);
	size_t y = tile / across * WINOGRAD_TILE, x = tile % across * WINOGRAD_TILE;

	out += (y * filter->out.width + x) * filter->out.channels;
	for (size_t c = first; c < end; c += LANES, in += spacing.channels)
		finish_patch(filter, out + c, in, spacing, load(filter->bias + c),
			     filter->out.height - y, filter->out.width - x);
}
