/* SPDX-License-Identifier: MIT */
/*
 * Winograd's transforms one at a time, for training. A convolution is linear in its weights, so
 * their gradient goes through the transposes of the outputs' transform and of the weights'.
 */
#pragma once

#include "kernels/cpu/f32/winograd_transforms.h"

static struct spacing tiles_spacing(size_t point)
{
	return (struct spacing){ .row = SPAN * point, .column = point, .channels = LANES };
}

TARGET_FUNCTION void tiles_from_inputs(const struct f32_filter *filter, float *points, size_t point,
				       const float *in, size_t tile)
{
	transform_input(filter, points, tiles_spacing(point), in, tile);
}

TARGET_FUNCTION void tiles_to_outputs(const struct f32_filter *filter, float *out,
				      const float *points, size_t point, size_t tile, size_t first,
				      size_t end)
{
	transform_output(filter, out, points, tiles_spacing(point), tile, first, end);
}

TARGET_INLINE void taps_to_points(float *out, size_t point, const float *const taps[9], size_t at)
{
	vector down[3][SPAN], points[SPAN];

	for_unrolled(x, 3)
		weights_to_points(down[x], load(taps[x] + at), load(taps[3 + x] + at),
				  load(taps[6 + x] + at));
	for_unrolled(y, SPAN) {
		weights_to_points(points, down[0][y], down[1][y], down[2][y]);
		for_unrolled(x, SPAN)
			store(out + (y * SPAN + x) * point, points[x]);
	}
}

TARGET_FUNCTION void tiles_from_weights(float *points, size_t point, const float *const taps[9],
					size_t rows, size_t columns)
{
	for (size_t row = 0; row < rows * PANEL; row += PANEL)
		for (size_t at = row; at < row + columns; at += LANES)
			taps_to_points(points + at, point, taps, at);
}

/* The transpose of points_to_outputs(). */
TARGET_INLINE void gradients_to_points(vector out[SPAN], const vector in[WINOGRAD_TILE])
{
	vector near_even = -4 * (in[0] + in[2]), near_odd = -4 * (in[1] + in[3]);
	vector far_even = in[0] + 4 * in[2], far_odd = 2 * in[1] + 8 * in[3];

	out[0] = 6 * in[0];
	out[1] = near_even + near_odd;
	out[2] = near_even - near_odd;
	out[3] = far_even + far_odd;
	out[4] = far_even - far_odd;
	out[5] = 24 * in[3];
}

TARGET_INLINE void gradient_patch(float *out, size_t point, const float *in, struct shape shape,
				  size_t rows, size_t columns)
{
	vector across[WINOGRAD_TILE][SPAN], line[WINOGRAD_TILE], points[SPAN];

	for_unrolled(y, WINOGRAD_TILE) {
		for_unrolled(x, WINOGRAD_TILE)
			line[x] = y < rows && x < columns ?
				load(in + (y * shape.width + x) * shape.channels) :
				broadcast(0);
		gradients_to_points(across[y], line);
	}
	for_unrolled(x, SPAN) {
		for_unrolled(y, WINOGRAD_TILE)
			line[y] = across[y][x];
		gradients_to_points(points, line);
		for_unrolled(y, SPAN)
			store(out + (y * SPAN + x) * point, points[y]);
	}
}

TARGET_FUNCTION void tiles_from_gradients(const struct f32_filter *filter, float *points,
					  size_t point, const float *gradient, size_t tile)
{
	const struct shape shape = filter->out;
	size_t across = div_round_up(shape.width, WINOGRAD_TILE);
	size_t y = tile / across * WINOGRAD_TILE, x = tile % across * WINOGRAD_TILE;

	gradient += (y * shape.width + x) * shape.channels;
	for (int c = 0; c < shape.channels; c += LANES)
		gradient_patch(points + c, point, gradient + c, shape, shape.height - y,
			       shape.width - x);
}

/* The transpose of weights_to_points(). */
TARGET_INLINE void points_to_weights(vector out[3], const vector in[SPAN])
{
	vector near = in[1] + in[2], far = in[3] + in[4];

	out[0] = in[0] + near + far;
	out[1] = (in[1] - in[2]) + 2 * (in[3] - in[4]);
	out[2] = near + 4 * far + in[5];
}

TARGET_FUNCTION void tiles_to_weights(float *taps, size_t tap, const float *points, size_t point,
				      size_t count, bool accumulates)
{
	for (size_t c = 0; c < count; c += LANES) {
		vector across[SPAN][3], line[SPAN], sums[3];

		for_unrolled(y, SPAN) {
			for_unrolled(x, SPAN)
				line[x] = load(points + (y * SPAN + x) * point + c);
			points_to_weights(across[y], line);
		}
		for_unrolled(x, 3) {
			for_unrolled(y, SPAN)
				line[y] = across[y][x];
			points_to_weights(sums, line);
			for_unrolled(y, 3) {
				float *at = taps + (y * 3 + x) * tap + c;

				store(at,
				      sums[y] * (1 / 576.f) +
					      (accumulates ? load(at) : broadcast(0)));
			}
		}
	}
}
