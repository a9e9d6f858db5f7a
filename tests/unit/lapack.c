// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include <math.h>

#include "kernels/cpu/vector.h"
#include "train/algebra/axes.h"
#include "train/algebra/lapack.h"

/* Several blocks and several pieces, none of them whole. */
#define SIZE ((size_t)531)
#define SIDES ((size_t)70)

static double *draw_positive_matrix(void)
{
	double *matrix = calloc(SIZE * SIZE, sizeof(*matrix));

	srand48(1);
	for (size_t i = 0; i < SIZE; i++)
		for (size_t k = 0; k <= i; k++)
			matrix[i * SIZE + k] = matrix[k * SIZE + i] = i == k ? 20 : drand48() - 0.5;
	return matrix;
}

/* Right side i is column i of the identity. */
static double *solve(const struct thread_pool *pool)
{
	double *factor = draw_positive_matrix(), *rows = calloc(SIDES * SIZE, sizeof(*rows));

	for (size_t i = 0; i < SIDES; i++)
		rows[i * SIZE + i] = 1;
	ok(lapack_factor(factor, SIZE, pool, &err));
	ok(lapack_solve(factor, SIZE, rows, SIDES, pool, &err));
	free(factor);
	return rows;
}

static void any_number_of_threads_find_the_same_exact_solution(void **state)
{
	double *one = solve(&(struct thread_pool){ .threads = 1 });
	double *five = solve(&(struct thread_pool){ .threads = 5 });
	double *matrix = draw_positive_matrix();

	assert_memory_equal(one, five, SIDES * SIZE * sizeof(*one));
	for (size_t i = 0; i < SIDES * SIZE; i++) {
		size_t side = i / SIZE, row = i % SIZE;
		double sum = 0;

		for (size_t k = 0; k < SIZE; k++)
			sum += matrix[row * SIZE + k] * one[side * SIZE + k];
		assert_true(fabs(sum - (side == row)) < 1e-12);
	}
	free(matrix);
	free(five);
	free(one);
}

static bool allow_one_piece(void *pieces)
{
	return !(*(int *)pieces)++;
}

static void factoring_stops_when_told_or_if_the_matrix_is_not_positive(void **state)
{
	struct thread_pool pool = { .threads = 1 };
	double *matrix = draw_positive_matrix();
	int pieces = 0;

	matrix[SIZE * SIZE - 1] = -1;
	assert_int_equal(lapack_factor(matrix, SIZE, &pool, &err), -EDOM);
	free(matrix);

	matrix = draw_positive_matrix();
	pool.may_go_on = allow_one_piece;
	pool.context = &pieces;
	assert_int_equal(lapack_factor(matrix, SIZE, &pool, &err), -ECANCELED);
	free(matrix);
}

static void axes_beyond_the_rank_become_zeros(void **state)
{
	float axes[3][4] = { { 3, 0, 0, 0 }, { 4, 0, 0, 0 }, { 0, 0, 2, 0 } }, sizes[3];

	ok(axes_orthogonalise(axes[0], sizes, 3, 4, &err));
	assert_float_equal(sizes[0], 5, 1e-5);
	assert_float_equal(sizes[1], 2, 1e-5);
	assert_float_equal(fabsf(axes[0][0]) + fabsf(axes[1][2]), 2, 1e-5);
	assert_true(sizes[2] == 0 && cpu_dot(axes[2], axes[2], 4) == 0);
}

static void eigenvectors_are_of_the_product_in_that_order(void **state)
{
	static const float product[2][2] = { { 2, 4 }, { 1, 12 } };
	float a[2][2] = { { 2, 1 }, { 1, 3 } }, b[2][2] = { { 1, 0 }, { 0, 4 } }, values[2];

	ok(lapack_eigenvectors(a[0], b[0], values, 2, &err));
	assert_true(values[0] < values[1]);
	for (int i = 0; i < 2; i++) {
		assert_float_equal(a[i][0] * a[i][0] + 4 * a[i][1] * a[i][1], 1, 1e-5);
		for (int k = 0; k < 2; k++)
			assert_float_equal(cpu_dot(product[k], a[i], 2), values[i] * a[i][k], 1e-4);
	}
}

RUN_TESTS(cmocka_unit_test(any_number_of_threads_find_the_same_exact_solution),
	  cmocka_unit_test(factoring_stops_when_told_or_if_the_matrix_is_not_positive),
	  cmocka_unit_test(axes_beyond_the_rank_become_zeros),
	  cmocka_unit_test(eigenvectors_are_of_the_product_in_that_order))
