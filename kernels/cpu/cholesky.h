/* SPDX-License-Identifier: MIT */
/*
 * Cholesky factors of square row-major matrices of @size, in steps that threads can share. The
 * factor takes the place of the lower triangle, and its transpose that of the upper.
 */
#pragma once

#include "kernels/shapes.h"

#define CHOLESKY_BLOCK ((size_t)48)

/*
 * Finish the block of columns from @column, in the rows from @first up to @end. Blocks go from left
 * to right, and in each, its own rows go before those below. False if the matrix is not positive.
 */
bool cpu_cholesky_rows(double *matrix, size_t size, size_t column, size_t first, size_t end);

/* Replace each of @count rows b with the x for which the matrix times x is b. */
void cpu_cholesky_solve(const double *factor, size_t size, double *rows, size_t count);
