/* SPDX-License-Identifier: MIT */
/*
 * Matrix products of any shape, on any processor, with no memory of their own. In each function
 * @f32 may be NULL, which is slower. A result's bits depend on the instruction set alone.
 */
#pragma once

#include "kernels/shapes.h"

struct f32_kernels;

/* @out = @left * @right. Strides are the floats from one row to the next. */
struct multiplication {
	float *out;
	const float *left, *right;
	size_t rows, depth, columns;
	size_t out_stride, left_stride, right_stride;
	bool transposed; /* @left holds its transpose */

	const float *bias; /* by column, or NULL */
	bool accumulates; /* adds to what @out holds */
	bool rectifies; /* ends with a ReLU */

	bool cold; /* the rows of @left are nearly dense, and not in the cache */
	const float *next; /* a panel to fetch meanwhile, or NULL */
};

void cpu_multiply(const struct f32_kernels *f32, const struct multiplication *product);

/* A matrix as panels of @width columns, one after another, each of them row by row. */
struct panels {
	float *values;
	size_t rows, width;
};

/* The width that is quickest to multiply by. It divides PANELS_WIDEST. */
size_t panels_width(const struct f32_kernels *f32);
#define PANELS_WIDEST ((size_t)64)

static inline float *panels_at(struct panels panels, size_t row, size_t column)
{
	return panels.values + (column / panels.width * panels.rows + row) * panels.width +
		column % panels.width;
}

/* Store @count dense rows of @columns, or the transpose of them, from row or column @first on. */
void panels_put_rows(struct panels panels, size_t first, const float *rows, size_t count,
		     size_t columns);
void panels_put_columns(struct panels panels, size_t first, const float *rows, size_t count);

/* With the part of @right from @row and @column on. That column starts a panel. */
void cpu_multiply_panels(const struct f32_kernels *f32, struct multiplication product,
			 struct panels right, size_t row, size_t column);

/* @out[i][j] = @gain * @in[j][i], where @in has @rows and @columns. */
void cpu_transpose(float *out, size_t out_stride, const float *in, size_t in_stride, size_t rows,
		   size_t columns, float gain);
