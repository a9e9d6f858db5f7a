/* SPDX-License-Identifier: MIT */
/*
 * Matrix decompositions by LAPACK, which is loaded at the first call. Matrices are row-major and
 * dense. Any threads may call these at once, and no result depends on the number of threads.
 */
#pragma once

#include "base/thread_pool.h"

/*
 * Replace the lower triangle of @matrix by its Cholesky factor. Fails with -EDOM if the matrix is
 * not positive definite.
 */
int lapack_factor(double *matrix, size_t size, const struct thread_pool *pool, struct error *err);

/* Replace each of @count rows b by the x for which the factored matrix times x is b. */
int lapack_solve(const double *factor, size_t size, double *rows, size_t count,
		 const struct thread_pool *pool, struct error *err);

/* Replace @count rows, at most @length, by their right singular vectors, the largest first. */
int lapack_singular_vectors(float *rows, float *values, size_t count, size_t length,
			    struct error *err);

/*
 * Replace the rows of @a by the eigenvectors of @a times @b, the smallest first, each with a length
 * of 1 under @b. Both are symmetric. @b must be positive definite, and is overwritten.
 */
int lapack_eigenvectors(float *a, float *b, float *values, size_t size, struct error *err);
