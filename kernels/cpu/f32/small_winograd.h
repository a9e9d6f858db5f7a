/* SPDX-License-Identifier: MIT */
/*
 * Winograd's convolution for small pictures with many channels, where transformed weights would
 * take longer to read than the products that they save. Here they are transformed along their
 * rows in registers. Down their columns, which doubles them, that is done beforehand, unless
 * the tiles are so few that even this would not pay.
 *
 * Weights: [band][slice][y][input][x][output]
 * Transformed inputs: [vector of inputs][y][tile][x][lane]
 * Sums for one band: [y][tile][x][output]
 */
#pragma once

#include "kernels/cpu/f32/winograd_transforms.h"

#define GROUP ((size_t)4) /* tiles whose sums are in registers together */
#define BAND_VECTORS (REGISTERS / 16)
#define BAND ((size_t)BAND_VECTORS * LANES) /* outputs, likewise */
#define HALF_SPAN ((size_t)SPAN / 2)
#define TILE_ROW ((size_t)SPAN * LANES)
#define TAP_ROW (3 * BAND)
#define SMALL_WINOGRAD_BLOCK ((size_t)16) /* tiles */
#define SMALL_WINOGRAD_LEAD 192 /* rows of taps between those in use and those being fetched */

/* One row of points, of one group of tiles, over one slice of inputs. */
struct small_winograd_row {
	float *sums;
	const float *in, *weights;
	size_t depth, in_stride;
	float point; /* at which to transform down the columns; 0 if that is not needed */
	bool accumulates;
	struct stream next;
};

static size_t small_winograd_height(const struct f32_filter *filter)
{
	return tile_count(filter) > GROUP ? SPAN : 3;
}

/* How many inputs' weights are kept in the first-level cache. */
static size_t small_winograd_slice(const struct f32_filter *filter)
{
	return small_winograd_height(filter) == SPAN ? 64 : 32;
}

static size_t small_winograd_packed_size(const struct f32_filter *filter)
{
	return round_up(filter->out.channels, BAND) * filter->in.channels *
		small_winograd_height(filter) * 3;
}

static size_t small_winograd_scratch_size(const struct f32_filter *filter)
{
	size_t inputs = filter->in.channels;

	return POINTS * SMALL_WINOGRAD_BLOCK * (inputs + BAND) + inputs / LANES * LINE;
}

/* Three rows of @size weights become six. */
TARGET_FUNCTION void small_winograd_transform_columns(float *weights, size_t size)
{
	vector points[SPAN];

	for (size_t i = 0; i < size; i += LANES) {
		weights_to_points(points, load(weights + i), load(weights + size + i),
				  load(weights + 2 * size + i));
		for (size_t y = 0; y < SPAN; y++)
			store(weights + y * size + i, points[y]);
	}
}

TARGET_FUNCTION void small_winograd_pack(const struct f32_filter *filter, float *packed,
					 const float *weights)
{
	size_t inputs = filter->in.channels, outputs = filter->out.channels,
	       slice = small_winograd_slice(filter);

	for (size_t column = 0; column < outputs; column += BAND) {
		for (size_t first = 0; first < inputs; first += slice) {
			size_t depth = min_size(slice, inputs - first);

			for (size_t tap = 0; tap < 9; tap++)
				transpose(packed + tap / 3 * depth * TAP_ROW + tap % 3 * BAND,
					  TAP_ROW, weights + (column * inputs + first) * 9 + tap,
					  inputs * 9, 9, min_size(BAND, outputs - column), depth);
			if (small_winograd_height(filter) == SPAN)
				small_winograd_transform_columns(packed, depth * TAP_ROW);
			packed += small_winograd_height(filter) * depth * TAP_ROW;
		}
	}
}

TARGET_INLINE vector small_winograd_tap(const struct small_winograd_row *row, const float *top,
					bool transforms_columns)
{
	size_t size = row->depth * TAP_ROW;

	if (transforms_columns)
		return (load(top + 2 * size) * row->point + load(top + size)) * row->point +
			load(top);
	return keep_in_register(load(top));
}

typedef vector small_winograd_sums[GROUP][HALF_SPAN][BAND_VECTORS];

TARGET_INLINE void small_winograd_add(small_winograd_sums sums,
				      const struct small_winograd_row *row, const float *in,
				      const float *weights, size_t first, bool transforms_columns)
{
	vector taps[3], points[BAND_VECTORS][SPAN];

	for_unrolled(v, BAND_VECTORS) {
		for_unrolled(x, 3)
			taps[x] = small_winograd_tap(row, weights + x * BAND + v * LANES,
						     transforms_columns);
		weights_to_points(points[v], taps[0], taps[1], taps[2]);
	}
	for_unrolled(x, HALF_SPAN) {
		for_unrolled(i, GROUP) {
			vector value = broadcast(in[i * TILE_ROW + (first + x) * LANES]);

			for_unrolled(v, BAND_VECTORS)
				sums[i][x][v] += value * points[v][first + x];
		}
	}
}

/* Half of the row, from column @first. Meanwhile half of the next group's inputs are fetched. */
TARGET_INLINE void small_winograd_multiply(struct small_winograd_row *row, size_t first,
					   bool transforms_columns)
{
	const float *in = row->in, *weights = row->weights;
	float *out = row->sums + first * BAND;
	struct stream next = row->next;
	small_winograd_sums sums;

	for_unrolled(i, GROUP)
		for_unrolled(x, HALF_SPAN)
			for_unrolled(v, BAND_VECTORS)
				sums[i][x][v] = row->accumulates ?
					load(out + (i * SPAN + x) * BAND + v * LANES) :
					broadcast(0);
	for (size_t c = 0; c < row->depth; c += LANES, in += row->in_stride) {
		const float *ahead = in + GROUP * (TILE_ROW + first * LANES);

#pragma GCC unroll 1
		for (size_t lane = 0; lane < LANES; lane++, weights += TAP_ROW) {
			prefetch(next.at += next.step);
			if (transforms_columns)
				prefetch(next.at += next.step);
			__builtin_prefetch(ahead + lane * GROUP * HALF_SPAN);
			small_winograd_add(sums, row, in + lane, weights, first,
					   transforms_columns);
		}
	}
	for_unrolled(i, GROUP)
		for_unrolled(x, HALF_SPAN)
			for_unrolled(v, BAND_VECTORS)
				store(out + (i * SPAN + x) * BAND + v * LANES, sums[i][x][v]);
	row->next = next;
}

TARGET_FUNCTION void small_winograd_multiply_groups(struct small_winograd_row *row, size_t tiles)
{
	for (size_t i = 0; i < tiles; i += GROUP) {
		if (row->point) {
			small_winograd_multiply(row, 0, true);
			small_winograd_multiply(row, HALF_SPAN, true);
		} else {
			small_winograd_multiply(row, 0, false);
			small_winograd_multiply(row, HALF_SPAN, false);
		}
		row->sums += GROUP * SPAN * BAND;
		row->in += GROUP * TILE_ROW;
	}
}

/* The sums of @tiles, which are whole groups, for the band that starts at output @column. */
TARGET_FUNCTION void small_winograd_sum(const struct f32_filter *filter, float *sums,
					const float *in, size_t in_stride, size_t tiles,
					size_t column)
{
	static const float points[SPAN] = { 0, 1, -1, 2, -2, 0 };
	static const size_t plain_rows[SPAN] = { [SPAN - 1] = 2 };
	size_t inputs = filter->in.channels, height = small_winograd_height(filter),
	       slice = small_winograd_slice(filter);
	size_t fetches = tiles / GROUP * (height == SPAN ? 12 : 20); /* for each input */
	struct small_winograd_row row = { .in_stride = in_stride };

	row.next.step = div_round_up(height * TAP_ROW, fetches);
	for (size_t first = 0; first < inputs; first += slice) {
		const float *weights =
			filter->weights + (column * inputs + first * BAND) * height * 3;

		row.depth = min_size(slice, inputs - first);
		row.accumulates = first;
		row.next.at = weights + SMALL_WINOGRAD_LEAD * TAP_ROW;
		row.sums = sums;
		row.in = in + first / LANES * in_stride;
		for (size_t y = 0; y < SPAN; y++) {
			row.weights = weights +
				(height == SPAN ? y : plain_rows[y]) * row.depth * TAP_ROW;
			row.point = height == SPAN ? 0 : points[y];
			small_winograd_multiply_groups(&row, tiles);
		}
	}
}

TARGET_FUNCTION void small_winograd_run(const struct f32_filter *filter, float *out,
					const float *in, float *scratch)
{
	size_t outputs = filter->out.channels, tiles = tile_count(filter);
	float *sums = scratch, *points = sums + POINTS * SMALL_WINOGRAD_BLOCK * BAND;

	for (size_t first = 0; first < tiles; first += SMALL_WINOGRAD_BLOCK) {
		size_t count = min_size(SMALL_WINOGRAD_BLOCK, tiles - first),
		       padded = round_up(count, GROUP);
		struct spacing before = { .row = padded * TILE_ROW,
					  .column = LANES,
					  .channels = SPAN * padded * TILE_ROW + LINE };
		struct spacing after = { .row = padded * SPAN * BAND,
					 .column = BAND,
					 .channels = LANES };

		/* The last tile fills up its group, so that no sum is made of stale values. */
		for (size_t i = 0; i < padded; i++)
			transform_input(filter, points + i * TILE_ROW, before, in,
					min_size(first + i, tiles - 1));
		for (size_t c = 0; c < outputs; c += BAND) {
			small_winograd_sum(filter, sums, points, before.channels, padded, c);
			for (size_t i = 0; i < count; i++)
				transform_output(filter, out, sums + i * SPAN * BAND, after,
						 first + i, c, min_size(c + BAND, outputs));
		}
	}
}
