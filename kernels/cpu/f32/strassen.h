/* SPDX-License-Identifier: MIT */
/*
 * A linear layer by one level of Strassen's method: 7 products of half the size in place of 8. The
 * rows and the depth are cut in the middle, and the columns between neighbouring panels. The sums
 * of weights are made beforehand, and packed as [pair of panels][product][row][column].
 */
#pragma once

#include "kernels/cpu/f32/im2col.h"

#define PRODUCTS ((size_t)7)

/*
 * Each product's factors, as multiples of the quarters: top left, top right, bottom left, bottom
 * right.
 */
static const float input_terms[PRODUCTS][4] = {
	{ 1, 0, 0, 1 }, { 0, 0, 1, 1 },	 { 1, 0, 0, 0 },  { 0, 0, 0, 1 },
	{ 1, 1, 0, 0 }, { -1, 0, 1, 0 }, { 0, 1, 0, -1 },
};
static const float weight_terms[PRODUCTS][4] = {
	{ 1, 0, 0, 1 }, { 1, 0, 0, 0 }, { 0, 1, 0, -1 }, { -1, 0, 1, 0 },
	{ 0, 0, 0, 1 }, { 1, 1, 0, 0 }, { 0, 0, 1, 1 },
};

static size_t strassen_packed_size(const struct f32_filter *filter)
{
	return PRODUCTS * filter->in.channels * filter->out.channels / 4;
}

static size_t strassen_rows(const struct f32_filter *filter)
{
	return div_round_up(shape_positions(filter->out), 2);
}

static size_t strassen_scratch_size(const struct f32_filter *filter)
{
	return PRODUCTS * strassen_rows(filter) * (filter->in.channels / 2 + PANEL);
}

/* One vector of each product's factor, @stride apart. */
TARGET_INLINE void strassen_mix(float *out, size_t stride, const float terms[PRODUCTS][4],
				const vector quarters[4])
{
	for_unrolled(p, PRODUCTS) {
		vector sum = broadcast(0);

		for_unrolled(q, 4)
			sum += terms[p][q] ? terms[p][q] * quarters[q] : broadcast(0);
		store(out + p * stride, sum);
	}
}

/* The quarters are first put in the places of four of the products. */
TARGET_FUNCTION void strassen_pack(const struct f32_filter *filter, float *packed,
				   const float *weights)
{
	size_t depth = filter->in.channels, size = depth / 2 * PANEL;

	for (size_t column = 0; column < (size_t)filter->out.channels;
	     column += 2 * PANEL, packed += PRODUCTS * size) {
		for (size_t q = 0; q < 4; q++)
			transpose(packed + q * size, PANEL,
				  weights + (column + q % 2 * PANEL) * depth + q / 2 * (depth / 2),
				  depth, 1, PANEL, depth / 2);
		for (size_t i = 0; i < size; i += LANES) {
			vector quarters[4];

			for_unrolled(q, 4)
				quarters[q] = load(packed + q * size + i);
			strassen_mix(packed + i, size, weight_terms, quarters);
		}
	}
}

/* With an odd number of rows, the lower half ends with one of zeros. */
TARGET_FUNCTION void strassen_mix_inputs(const struct f32_filter *filter, float *out,
					 const float *in)
{
	size_t rows = strassen_rows(filter), depth = filter->in.channels, middle = depth / 2;

	for (size_t r = 0; r < rows; r++, in += depth) {
		bool whole_pair = rows + r < shape_positions(filter->out);

		for (size_t i = 0; i < middle; i += LANES) {
			vector quarters[4];

			for_unrolled(q, 4)
				quarters[q] = q < 2 || whole_pair ?
					load(in + q / 2 * rows * depth + q % 2 * middle + i) :
					broadcast(0);
			strassen_mix(out + r * middle + i, rows * middle, input_terms, quarters);
		}
	}
}

TARGET_INLINE void strassen_store(const struct f32_filter *filter, float *out, size_t column,
				  vector value)
{
	value += load(filter->bias + column);
	if (filter->accumulates)
		value += load(out + column);
	if (filter->activation == F32_RELU)
		value = at_least(broadcast(0), value);
	store(out + column, filter->activation == F32_GELU ? gelu(value) : value);
}

TARGET_FUNCTION void strassen_combine(const struct f32_filter *filter, float *out,
				      const float *products, size_t column)
{
	size_t rows = strassen_rows(filter), outputs = filter->out.channels;

	for (size_t r = 0; r < rows; r++, out += outputs, products += PANEL) {
		for_unrolled(i, 2 * PANEL / LINE) {
			__builtin_prefetch(out + 4 * outputs + column + i * LINE);
			__builtin_prefetch(out + (rows + 4) * outputs + column + i * LINE);
		}
		for (size_t i = 0; i < PANEL; i += LANES) {
			vector m[PRODUCTS];

			for_unrolled(p, PRODUCTS)
				m[p] = load(products + p * rows * PANEL + i);
			strassen_store(filter, out, column + i, m[0] + m[3] - m[4] + m[6]);
			strassen_store(filter, out, column + PANEL + i, m[2] + m[4]);
			if (rows + r == shape_positions(filter->out))
				continue;
			strassen_store(filter, out + rows * outputs, column + i, m[1] + m[3]);
			strassen_store(filter, out + rows * outputs, column + PANEL + i,
				       m[0] - m[1] + m[2] + m[5]);
		}
	}
}

TARGET_FUNCTION void strassen_run(const struct f32_filter *filter, float *out, const float *in,
				  float *scratch)
{
	size_t rows = strassen_rows(filter), middle = filter->in.channels / 2,
	       slice = even_part(middle, SLICE_LIMIT * 3 / 4);
	struct panel_product product = { .panel = filter->weights,
					 .out_stride = PANEL,
					 .in_stride = middle,
					 .rows = rows,
					 .columns = PANEL,
					 .cold = true };
	float *products = scratch + PRODUCTS * rows * middle;

	strassen_mix_inputs(filter, scratch, in);
	for (size_t column = 0; column < (size_t)filter->out.channels; column += 2 * PANEL) {
		for (size_t p = 0; p < PRODUCTS; p++) {
			for (size_t first = 0; first < middle; first += slice) {
				product.out = products + p * rows * PANEL;
				product.in = scratch + p * rows * middle + first;
				product.depth = min_size(slice, middle - first);
				product.accumulates = first;
				product.next_size = product.depth * PANEL;
				product.next = product.panel + product.next_size;
				panel_multiply(&product);
				product.panel = product.next;
			}
		}
		strassen_combine(filter, out, products, column);
	}
}
