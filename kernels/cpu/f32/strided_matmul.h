/* SPDX-License-Identifier: MIT */
/* Products of matrices that are not packed, of which the left one may be transposed. */
#pragma once

#include "kernels/cpu/f32/packed_matmul.h"

struct strides {
	size_t down, along; /* to the left matrix's next row and column */
	size_t right;
};

TARGET_INLINE void strided_strip(const struct panel_product *product, const struct strides *strides,
				 size_t row, size_t rows, size_t vectors)
{
	const size_t down = strides->down, along = strides->along, step = strides->right;
	const float *left = product->in + row * down, *right = product->panel;
	float *out = product->out + row * product->out_stride;
	strip_sums sums;

	for_unrolled(v, vectors) {
		vector bias = product->bias ? load(product->bias + v * LANES) : broadcast(0);

		for_unrolled(r, rows) {
			sums[r][v] = bias;
			__builtin_prefetch(out + r * product->out_stride + v * LANES);
		}
	}
	for (size_t d = product->depth; d--; left += along, right += step)
		strip_add(sums, left, down, right, rows, vectors);
	strip_store(product, out, sums, rows, vectors);
}

typedef void strided_function(const struct panel_product *product, const struct strides *strides,
			      size_t row);

#define DEFINE_STRIDED(r, v)                                                              \
	TARGET_FUNCTION void strided_##r##_##v(const struct panel_product *product,       \
					       const struct strides *strides, size_t row) \
	{                                                                                 \
		strided_strip(product, strides, row, r, v);                               \
	}
#define NAME_STRIDED(r, v) strided_##r##_##v,

EACH_STRIP(DEFINE_STRIDED)

static strided_function *const strided_functions[] = { EACH_STRIP(NAME_STRIDED) };

TARGET_FUNCTION void strided_panel(const struct panel_product *product,
				   const struct strides *strides)
{
	strided_function *const *by_rows =
		strided_functions + (product->columns / LANES - 1) * STRIP_ROWS;
	size_t strips = div_round_up(product->rows, STRIP_ROWS);
	size_t height = product->rows / strips, taller = product->rows % strips;

	for (size_t i = 0, row = 0; i < strips; row += height + (i < taller), i++)
		by_rows[height + (i < taller) - 1](product, strides, row);
}

TARGET_FUNCTION size_t strided_multiply(const struct multiplication *given)
{
	const struct strides strides = { .down = given->transposed ? 1 : given->left_stride,
					 .along = given->transposed ? given->left_stride : 1,
					 .right = given->right_stride };
	size_t columns = given->columns / LANES * LANES;
	struct panel_product product = {
		.in = given->left,
		.out_stride = given->out_stride,
		.in_stride = given->left_stride,
		.rows = given->rows,
		.depth = given->depth,
		.accumulates = given->accumulates,
		.activation = given->rectifies ? F32_RELU : F32_IDENTITY,
		.next = given->next,
		.next_size = given->next ? given->depth * PANEL : 0,
		.cold = given->cold,
	};

	for (size_t first = 0; first < columns; first += PANEL) {
		product.out = given->out + first;
		product.panel = given->right + first;
		product.bias = given->bias ? given->bias + first : NULL;
		product.columns = min_size(PANEL, columns - first);
		if (given->right_stride == PANEL && !given->transposed)
			panel_multiply(&product);
		else
			strided_panel(&product, &strides);
	}
	return columns;
}
