/* SPDX-License-Identifier: MIT */
/*
 * The matrix product that the other kernels are built on: rows as they lie, times a panel of
 * PANEL columns that is packed row by row. The sums of a strip of rows stay in registers.
 */
#pragma once

#include "kernels/cpu/f32/vectors.h"

#define STRIP_ROWS 6
#define PANEL_VECTORS (REGISTERS / 8)
#define PANEL ((size_t)PANEL_VECTORS * LANES)

struct panel_product {
	float *out;
	const float *in, *panel;
	size_t out_stride, in_stride;
	size_t rows, depth, columns; /* the last is whole vectors, and at most PANEL */

	const float *bias; /* or NULL */
	bool accumulates;
	enum f32_activation activation;

	/* One core reaches the memory's bandwidth only if it prefetches steadily and well ahead. */
	const float *next; /* what to fetch meanwhile */
	size_t next_size;
	bool cold; /* the rows, which must then be dense, have to be fetched too */
};

struct strip {
	float *out;
	const float *in;
	struct stream next, below;
};

typedef vector strip_sums[STRIP_ROWS][PANEL_VECTORS];

TARGET_INLINE void strip_add(strip_sums sums, const float *in, size_t stride, const float *panel,
			     size_t rows, size_t vectors)
{
	vector weights[PANEL_VECTORS];

	for_unrolled(v, vectors)
		weights[v] = load(panel + v * LANES);
	for_unrolled(r, rows) {
		vector value = broadcast(in[r * stride]);

		for_unrolled(v, vectors)
			sums[r][v] += value * weights[v];
	}
}

TARGET_INLINE void strip_store(const struct panel_product *product, float *out, strip_sums sums,
			       size_t rows, size_t vectors)
{
	vector floor = broadcast(product->activation == F32_RELU ? 0 : -INFINITY);
	size_t stride = product->out_stride;

	if (product->accumulates) {
		for_unrolled(r, rows)
			for_unrolled(v, vectors)
				sums[r][v] += load(out + r * stride + v * LANES);
	}
	for_unrolled(r, rows)
		for_unrolled(v, vectors)
			store(out + r * stride + v * LANES, at_least(floor, sums[r][v]));
}

TARGET_INLINE void strip_multiply(const struct panel_product *product, const struct strip *strip,
				  size_t rows, size_t vectors)
{
	const float *in = strip->in, *panel = product->panel, *end = in + (product->depth & ~1ul);
	const float *next = strip->next.at, *below = strip->below.at, *out = strip->out;
	size_t stride = product->in_stride;
	strip_sums sums;

	for_unrolled(v, vectors) {
		vector bias = product->bias ? load(product->bias + v * LANES) : broadcast(0);

		for_unrolled(r, rows)
			sums[r][v] = bias;
	}
	/* The output is fetched a row at a time, since a burst would stall the products. */
	for (size_t r = 0; r < rows; r++, out += product->out_stride) {
		const float *pause = r < rows - 1 && end - in > 8 ? in + 8 : end;

		for_unrolled(i, div_round_up(vectors * LANES, LINE))
			__builtin_prefetch(out + i * LINE);
		for (; in < pause; in += 2, panel += 2 * PANEL) {
			prefetch(next += strip->next.step);
			strip_add(sums, in, stride, panel, rows, vectors);
			prefetch(below += strip->below.step);
			strip_add(sums, in + 1, stride, panel + PANEL, rows, vectors);
		}
	}
	if (product->depth % 2)
		strip_add(sums, in, stride, panel, rows, vectors);
	strip_store(product, strip->out, sums, rows, vectors);
}

typedef void strip_function(const struct panel_product *product, const struct strip *strip);

#define EACH_HEIGHT(make, v) make(1, v) make(2, v) make(3, v) make(4, v) make(5, v) make(6, v)
#if PANEL_VECTORS == 4
#define EACH_STRIP(make) \
	EACH_HEIGHT(make, 1) EACH_HEIGHT(make, 2) EACH_HEIGHT(make, 3) EACH_HEIGHT(make, 4)
#else
#define EACH_STRIP(make) EACH_HEIGHT(make, 1) EACH_HEIGHT(make, 2)
#endif
#define DEFINE_STRIP(r, v)                                                        \
	TARGET_FUNCTION void strip_##r##_##v(const struct panel_product *product, \
					     const struct strip *strip)           \
	{                                                                         \
		strip_multiply(product, strip, r, v);                             \
	}
#define NAME_STRIP(r, v) strip_##r##_##v,

EACH_STRIP(DEFINE_STRIP)

static strip_function *const strip_functions[] = { EACH_STRIP(NAME_STRIP) };

TARGET_FUNCTION void strip_gelu(const struct panel_product *product, float *out, size_t rows)
{
	for (; rows--; out += product->out_stride)
		for (size_t i = 0; i < product->columns; i += LANES)
			store(out + i, gelu(load(out + i)));
}

TARGET_FUNCTION void panel_multiply(const struct panel_product *product)
{
	strip_function *const *by_rows =
		strip_functions + (product->columns / LANES - 1) * STRIP_ROWS;
	size_t strips = div_round_up(product->rows, STRIP_ROWS), pairs = product->depth / 2 ?: 1;
	size_t height = product->rows / strips, taller = product->rows % strips;
	struct strip strip = { .out = product->out,
			       .in = product->in,
			       .next = { .at = product->next ?: product->panel } };

	strip.next.step = min_size(LINE, div_round_up(product->next_size, strips * pairs));
	strip.below.step = product->cold ? 2 * STRIP_ROWS : 0;
	for (size_t i = 0; i < strips; i++) {
		size_t rows = height + (i < taller);

		strip.below.at = strip.in + (product->cold ? rows * product->in_stride : 0);
		by_rows[rows - 1](product, &strip);
		if (product->activation == F32_GELU)
			strip_gelu(product, strip.out, rows);
		strip.out += rows * product->out_stride;
		strip.in += rows * product->in_stride;
		strip.next.at += strip.next.step * pairs;
	}
}

/* @product with each of the @panels, which hold @columns in all. */
TARGET_FUNCTION void panels_multiply(struct panel_product product, const float *panels,
				     size_t columns)
{
	const float *bias = product.bias;

	for (size_t first = 0; first < columns; first += PANEL, product.out += PANEL) {
		product.panel = panels + first * product.depth;
		product.columns = min_size(PANEL, columns - first);
		product.bias = bias ? bias + first : NULL;
		panel_multiply(&product);
	}
}
