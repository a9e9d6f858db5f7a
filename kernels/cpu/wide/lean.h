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

#include "kernels/cpu/wide/transforms.h"

#define GROUP ((size_t)4) /* tiles whose sums are in registers together */
#define BAND_VECTORS (REGISTERS / 16)
#define BAND ((size_t)BAND_VECTORS * LANES) /* outputs, likewise */
#define HALF_SPAN ((size_t)SPAN / 2)
#define TILE_ROW ((size_t)SPAN * LANES)
#define TAP_ROW (3 * BAND)
#define LEAN_BLOCK ((size_t)16) /* tiles */
#define LEAN_LEAD 192 /* rows of taps between those in use and those being fetched */

/* One row of points, of one group of tiles, over one slice of inputs. */
struct lean_row {
	float *sums;
	const float *in, *weights;
	size_t depth, in_stride;
	float point; /* at which to transform down the columns; 0 if that is not needed */
	bool accumulates;
	struct stream next;
};

static size_t lean_height(const struct wide_filter *filter)
{
	return tile_count(filter) > GROUP ? SPAN : 3;
}

/* How many inputs' weights are kept in the first-level cache. */
static size_t lean_slice(const struct wide_filter *filter)
{
	return lean_height(filter) == SPAN ? 64 : 32;
}

static size_t lean_packed_size(const struct wide_filter *filter)
{
	return whole(filter->out.channels, BAND) * filter->in.channels * lean_height(filter) * 3;
}

static size_t lean_scratch_size(const struct wide_filter *filter)
{
	size_t inputs = filter->in.channels;

	return POINTS * LEAN_BLOCK * (inputs + BAND) + inputs / LANES * LINE;
}

/* Three rows of @size weights become six. */
WIDE void lean_descend(float *weights, size_t size)
{
	vector points[SPAN];

	for (size_t i = 0; i < size; i += LANES) {
		weights_to_points(points, load(weights + i), load(weights + size + i),
				  load(weights + 2 * size + i));
		for (size_t y = 0; y < SPAN; y++)
			store(weights + y * size + i, points[y]);
	}
}

WIDE void lean_pack(const struct wide_filter *filter, float *packed, const float *weights)
{
	size_t inputs = filter->in.channels, outputs = filter->out.channels,
	       slice = lean_slice(filter);

	for (size_t column = 0; column < outputs; column += BAND) {
		for (size_t first = 0; first < inputs; first += slice) {
			size_t depth = least(slice, inputs - first);

			for (size_t tap = 0; tap < 9; tap++)
				transpose(packed + tap / 3 * depth * TAP_ROW + tap % 3 * BAND,
					  TAP_ROW, weights + (column * inputs + first) * 9 + tap,
					  inputs * 9, 9, least(BAND, outputs - column), depth);
			if (lean_height(filter) == SPAN)
				lean_descend(packed, depth * TAP_ROW);
			packed += lean_height(filter) * depth * TAP_ROW;
		}
	}
}

WIDE_INLINE vector lean_tap(const struct lean_row *row, const float *top, bool descends)
{
	size_t size = row->depth * TAP_ROW;

	if (descends)
		return (load(top + 2 * size) * row->point + load(top + size)) * row->point +
			load(top);
	return held(load(top));
}

typedef vector lean_sums[GROUP][HALF_SPAN][BAND_VECTORS];

WIDE_INLINE void lean_add(lean_sums sums, const struct lean_row *row, const float *in,
			  const float *weights, size_t first, bool descends)
{
	vector taps[3], points[BAND_VECTORS][SPAN];

	for_unrolled(v, BAND_VECTORS) {
		for_unrolled(x, 3)
			taps[x] = lean_tap(row, weights + x * BAND + v * LANES, descends);
		weights_to_points(points[v], taps[0], taps[1], taps[2]);
	}
	for_unrolled(x, HALF_SPAN) {
		for_unrolled(i, GROUP) {
			vector value = spread(in[i * TILE_ROW + (first + x) * LANES]);

			for_unrolled(v, BAND_VECTORS)
				sums[i][x][v] += value * points[v][first + x];
		}
	}
}

/* Half of the row, from column @first. Meanwhile half of the next group's inputs are fetched. */
WIDE_INLINE void lean_multiply(struct lean_row *row, size_t first, bool descends)
{
	const float *in = row->in, *weights = row->weights;
	float *out = row->sums + first * BAND;
	struct stream next = row->next;
	lean_sums sums;

	for_unrolled(i, GROUP)
		for_unrolled(x, HALF_SPAN)
			for_unrolled(v, BAND_VECTORS)
				sums[i][x][v] = row->accumulates ?
					load(out + (i * SPAN + x) * BAND + v * LANES) :
					spread(0);
	for (size_t c = 0; c < row->depth; c += LANES, in += row->in_stride) {
		const float *ahead = in + GROUP * (TILE_ROW + first * LANES);

#pragma GCC unroll 1
		for (size_t lane = 0; lane < LANES; lane++, weights += TAP_ROW) {
			fetch(next.at += next.step);
			if (descends)
				fetch(next.at += next.step);
			__builtin_prefetch(ahead + lane * GROUP * HALF_SPAN);
			lean_add(sums, row, in + lane, weights, first, descends);
		}
	}
	for_unrolled(i, GROUP)
		for_unrolled(x, HALF_SPAN)
			for_unrolled(v, BAND_VECTORS)
				store(out + (i * SPAN + x) * BAND + v * LANES, sums[i][x][v]);
	row->next = next;
}

WIDE void lean_multiply_groups(struct lean_row *row, size_t tiles)
{
	for (size_t i = 0; i < tiles; i += GROUP) {
		if (row->point) {
			lean_multiply(row, 0, true);
			lean_multiply(row, HALF_SPAN, true);
		} else {
			lean_multiply(row, 0, false);
			lean_multiply(row, HALF_SPAN, false);
		}
		row->sums += GROUP * SPAN * BAND;
		row->in += GROUP * TILE_ROW;
	}
}

/* The sums of @tiles, which are whole groups, for the band that starts at output @column. */
WIDE void lean_sum(const struct wide_filter *filter, float *sums, const float *in, size_t in_stride,
		   size_t tiles, size_t column)
{
	static const float points[SPAN] = { 0, 1, -1, 2, -2, 0 };
	static const size_t plain_rows[SPAN] = { [SPAN - 1] = 2 };
	size_t inputs = filter->in.channels, height = lean_height(filter),
	       slice = lean_slice(filter);
	size_t fetches = tiles / GROUP * (height == SPAN ? 12 : 20); /* for each input */
	struct lean_row row = { .in_stride = in_stride };

	row.next.step = parts_of(height * TAP_ROW, fetches);
	for (size_t first = 0; first < inputs; first += slice) {
		const float *weights =
			filter->weights + (column * inputs + first * BAND) * height * 3;

		row.depth = least(slice, inputs - first);
		row.accumulates = first;
		row.next.at = weights + LEAN_LEAD * TAP_ROW;
		row.sums = sums;
		row.in = in + first / LANES * in_stride;
		for (size_t y = 0; y < SPAN; y++) {
			row.weights = weights +
				(height == SPAN ? y : plain_rows[y]) * row.depth * TAP_ROW;
			row.point = height == SPAN ? 0 : points[y];
			lean_multiply_groups(&row, tiles);
		}
	}
}

WIDE void lean_run(const struct wide_filter *filter, float *out, const float *in, float *scratch)
{
	size_t outputs = filter->out.channels, tiles = tile_count(filter);
	float *sums = scratch, *points = sums + POINTS * LEAN_BLOCK * BAND;

	for (size_t first = 0; first < tiles; first += LEAN_BLOCK) {
		size_t count = least(LEAN_BLOCK, tiles - first), padded = whole(count, GROUP);
		struct spacing before = { padded * TILE_ROW, LANES,
					  SPAN * padded * TILE_ROW + LINE };
		struct spacing after = { padded * SPAN * BAND, BAND, LANES };

		/* The last tile fills up its group, so that no sum is made of stale values. */
		for (size_t i = 0; i < padded; i++)
			transform_input(filter, points + i * TILE_ROW, before, in,
					least(first + i, tiles - 1));
		for (size_t c = 0; c < outputs; c += BAND) {
			lean_sum(filter, sums, points, before.channels, padded, c);
			for (size_t i = 0; i < count; i++)
				transform_output(filter, out, sums + i * SPAN * BAND, after,
						 first + i, c, least(c + BAND, outputs));
		}
	}
}
