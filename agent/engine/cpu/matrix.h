/* SPDX-License-Identifier: MIT */
/* Matrix products on the CPU. Each runs on the calling thread alone. */
#pragma once

#include "base/error.h"

/* A row-major matrix within a larger one. */
struct matrix {
	const float *values;
	int rows, columns, stride;
	bool transposed; /* @values holds its transpose */
};

/* A whole matrix, with no gaps between its rows. */
static inline struct matrix matrix_dense(const float *values, int rows, int columns)
{
	return (struct matrix){
		.values = values, .rows = rows, .columns = columns, .stride = columns
	};
}

/* The matrix of @rows and @columns whose transpose lies densely at @values. */
static inline struct matrix matrix_transposed(const float *values, int rows, int columns)
{
	return (struct matrix){ .values = values,
				.rows = rows,
				.columns = columns,
				.stride = rows,
				.transposed = true };
}

/* @out = @gain * @a * @b, or with @accumulates, that added to what @out holds. */
int matrix_multiply(float *out, int out_stride, bool accumulates, float gain, struct matrix a,
		    struct matrix b, struct error *err);
