// SPDX-License-Identifier: MIT
/* Not LAPACK, because merely loading Debian's OpenBLAS hangs under a limit on address space. */
#include "kernels/cpu/cholesky.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/simd.h"

#define LANES 4
#define TILE_ROWS 4
#define TILE_COLUMNS 3

typedef double lanes __attribute__((vector_size(LANES * sizeof(double))));

SIMD_INLINE size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

SIMD_INLINE double dot(const double *a, const double *b, size_t count)
{
	double sum = 0;

#pragma omp simd reduction(+ : sum)
	for (size_t i = 0; i < count; i++)
		sum += a[i] * b[i];
	return sum;
}

/* @out[i][j] -= @a[i] . @b[j] over @depth, in one tile. A small tile repeats its last row. */
SIMD_INLINE void subtract_tile(double *out, const double *a, const double *b, size_t stride,
			       size_t rows, size_t columns, size_t depth)
{
	lanes sums[TILE_ROWS][TILE_COLUMNS] = { 0 };
	size_t whole = depth - depth % LANES;

	for (size_t k = 0; k < whole; k += LANES) {
		lanes x, y[TILE_COLUMNS];

		for (size_t j = 0; j < TILE_COLUMNS; j++)
			memcpy(&y[j], b + smaller(j, columns - 1) * stride + k, sizeof(x));
		for (size_t i = 0; i < TILE_ROWS; i++) {
			memcpy(&x, a + smaller(i, rows - 1) * stride + k, sizeof(x));
			for (size_t j = 0; j < TILE_COLUMNS; j++)
				sums[i][j] += x * y[j];
		}
	}
	for (size_t i = 0; i < TILE_ROWS; i++) {
		for (size_t j = 0; j < TILE_COLUMNS; j++) {
			lanes sum = sums[i][j];

			if (i < rows && j < columns)
				out[i * stride + j] -= sum[0] + sum[1] + sum[2] + sum[3] +
					dot(a + i * stride + whole, b + j * stride + whole,
					    depth - whole);
		}
	}
}

SIMD_KERNEL static void subtract_products(double *out, const double *a, const double *b,
					  size_t stride, size_t rows, size_t columns, size_t depth)
{
	for (size_t i = 0; i < rows; i += TILE_ROWS)
		for (size_t j = 0; j < columns; j += TILE_COLUMNS)
			subtract_tile(out + i * stride + j, a + i * stride, b + j * stride, stride,
				      smaller(rows - i, TILE_ROWS),
				      smaller(columns - j, TILE_COLUMNS), depth);
}

SIMD_KERNEL bool cpu_cholesky_rows(double *matrix, size_t size, size_t column, size_t first,
				   size_t end)
{
	size_t stop = smaller(column + CHOLESKY_BLOCK, size);

	subtract_products(matrix + first * size + column, matrix + first * size,
			  matrix + column * size, size, end - first, stop - column, column);
	for (size_t i = first; i < end; i++) {
		double *row = matrix + i * size;

		for (size_t j = column; j < smaller(stop, i + 1); j++) {
			const double *pivots = matrix + j * size;
			double rest = row[j] - dot(row + column, pivots + column, j - column);

			if (i == j && !(rest > 0))
				return false;
			row[j] = i == j ? sqrt(rest) : rest / pivots[j];
			matrix[j * size + i] = row[j];
		}
	}
	return true;
}

SIMD_KERNEL void cpu_cholesky_solve(const double *factor, size_t size, double *rows, size_t count)
{
	for (size_t start = 0; start < size; start += CHOLESKY_BLOCK) {
		size_t stop = smaller(start + CHOLESKY_BLOCK, size);

		subtract_products(rows + start, rows, factor + start * size, size, count,
				  stop - start, start);
		for (double *x = rows; x < rows + count * size; x += size)
			for (size_t j = start; j < stop; j++)
				x[j] = (x[j] -
					dot(x + start, factor + j * size + start, j - start)) /
					factor[j * size + j];
	}
	for (size_t stop = size, start; stop; stop = start) {
		start = stop - smaller(stop, CHOLESKY_BLOCK);
		subtract_products(rows + start, rows + stop, factor + start * size + stop, size,
				  count, stop - start, size - stop);
		for (double *x = rows; x < rows + count * size; x += size)
			for (size_t j = stop; j-- > start;)
				x[j] = (x[j] -
					dot(x + j + 1, factor + j * size + j + 1, stop - j - 1)) /
					factor[j * size + j];
	}
}
