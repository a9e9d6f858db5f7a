// SPDX-License-Identifier: MIT
#include "kernels/cpu/multiply.h"

#include <string.h>
#include <sys/param.h>

#include "kernels/cpu/simd.h"
#include "kernels/cpu/f32.h"

/* The sums of a patch fit in eight registers of four floats. */
#define PATCH_ROWS ((size_t)4)
#define PATCH_COLUMNS ((size_t)8)

SIMD_INLINE void multiply_patch(const struct multiplication *product, size_t row, size_t column,
				size_t rows, size_t columns)
{
	size_t down = product->transposed ? 1 : product->left_stride;
	size_t along = product->transposed ? product->left_stride : 1;
	const float *left = product->left + row * down, *right = product->right + column;
	float sums[PATCH_ROWS][PATCH_COLUMNS] = { 0 };

	for (size_t d = 0; d < product->depth; d++) {
		for (size_t r = 0; r < rows; r++) {
			float value = left[r * down + d * along];

#pragma omp simd
			for (size_t c = 0; c < columns; c++)
				sums[r][c] += value * right[d * product->right_stride + c];
		}
	}
	for (size_t r = 0; r < rows; r++) {
		float *out = product->out + (row + r) * product->out_stride + column;

		for (size_t c = 0; c < columns; c++) {
			float sum = sums[r][c] + (product->bias ? product->bias[column + c] : 0) +
				(product->accumulates ? out[c] : 0);

			out[c] = product->rectifies && sum < 0 ? 0 : sum;
		}
	}
}

static void multiply_portably(const struct multiplication *product, size_t column)
{
	for (; column < product->columns; column += PATCH_COLUMNS) {
		size_t columns = MIN(PATCH_COLUMNS, product->columns - column);

		for (size_t row = 0; row < product->rows; row += PATCH_ROWS) {
			size_t rows = MIN(PATCH_ROWS, product->rows - row);

			if (rows == PATCH_ROWS && columns == PATCH_COLUMNS)
				multiply_patch(product, row, column, PATCH_ROWS, PATCH_COLUMNS);
			else
				multiply_patch(product, row, column, rows, columns);
		}
	}
}

void cpu_multiply(const struct f32_kernels *f32, const struct multiplication *product)
{
	multiply_portably(product, f32 ? f32->multiply(product) : 0);
}

size_t panels_width(const struct f32_kernels *f32)
{
	return f32 ? f32->panel_width : PATCH_COLUMNS;
}

void panels_put_rows(struct panels panels, size_t first, const float *rows, size_t count,
		     size_t columns)
{
	for (size_t column = 0; column < columns; column += panels.width) {
		float *panel = panels_at(panels, first, column);

		for (size_t i = 0; i < count; i++)
			memcpy(panel + i * panels.width, rows + i * columns + column,
			       MIN(panels.width, columns - column) * sizeof(*rows));
	}
}

void panels_put_columns(struct panels panels, size_t first, const float *rows, size_t count)
{
	for (size_t i = 0, part; i < count; i += part) {
		part = MIN(count - i, panels.width - (first + i) % panels.width);
		cpu_transpose(panels_at(panels, 0, first + i), panels.width, rows + i * panels.rows,
			      panels.rows, part, panels.rows, 1);
	}
}

void cpu_multiply_panels(const struct f32_kernels *f32, struct multiplication product,
			 struct panels right, size_t row, size_t column)
{
	const float *after = product.next;

	product.right_stride = right.width;
	for (size_t end = column + product.columns; column < end; column += right.width) {
		product.right = panels_at(right, row, column);
		product.columns = MIN(right.width, end - column);
		product.next = column + right.width < end ?
			panels_at(right, row, column + right.width) :
			after;
		cpu_multiply(f32, &product);
		product.out += product.columns;
		product.bias = product.bias ? product.bias + product.columns : NULL;
		product.cold = false;
	}
}

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

SIMD_INLINE void transpose_quads(float *out, size_t out_stride, const float *in, size_t in_stride,
				 float gain)
{
	quad rows[4];

	for (size_t i = 0; i < 4; i++)
		rows[i] = *(const quad *)(in + i * in_stride) * gain;
	for (size_t i = 0; i < 4; i++)
		*(quad *)(out + i * out_stride) =
			(quad){ rows[0][i], rows[1][i], rows[2][i], rows[3][i] };
}

void cpu_transpose(float *out, size_t out_stride, const float *in, size_t in_stride, size_t rows,
		   size_t columns, float gain)
{
	size_t whole_rows = rows & ~3ul, whole_columns = columns & ~3ul;

	for (size_t i = 0; i < whole_columns; i += 4)
		for (size_t j = 0; j < whole_rows; j += 4)
			transpose_quads(out + i * out_stride + j, out_stride,
					in + j * in_stride + i, in_stride, gain);
	for (size_t j = whole_rows; j < rows; j++)
		for (size_t i = 0; i < whole_columns; i++)
			out[i * out_stride + j] = gain * in[j * in_stride + i];
	for (size_t i = whole_columns; i < columns; i++)
		for (size_t j = 0; j < rows; j++)
			out[i * out_stride + j] = gain * in[j * in_stride + i];
}
