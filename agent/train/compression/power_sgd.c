// SPDX-License-Identifier: MIT
/*
 * PowerSGD: one step of power iteration a message, which starts where the last one ended. Each
 * sender iterates by itself, so a step takes one exchange and not two. The floats are a scale for
 * each component; the bytes are its left factors, [rank][row], and its right, [rank][column].
 */
#include <math.h>
#include <stdlib.h>

#include "engine/cpu/matrix.h"
#include "train/algebra/axes.h"
#include "train/compression/method.h"

#define RATIO 21
/* Less would save less than a packet's headers, and hold a small head back. */
#define LEAST_BUDGET 512

static size_t rank_of(struct compress_format format)
{
	size_t budget = MAX(format.rows * format.columns * sizeof(float) / (format.ratio ?: RATIO),
			    LEAST_BUDGET);
	size_t rank = budget / (format.rows + format.columns + sizeof(float));

	return MIN(MIN(MAX(rank, 1), AXIS_LIMIT), MIN(format.rows, format.columns));
}

static struct message_layout power_lay_out(struct compress_format format)
{
	size_t rank = rank_of(format), factors = rank * (format.rows + format.columns);
	double product = 2 * (double)(rank * format.rows * format.columns);

	return (struct message_layout){ .floats = rank,
					.bytes = factors,
					.state = factors,
					.encode_work = 2 * product + 600 * (double)factors,
					.add_work = product + 100 * (double)factors };
}

/* Returns the magnitude that INT8_MAX stands for. */
static float quantise(uint8_t *out, const float *values, size_t count)
{
	float largest = 0;
	double gain;

	for (size_t i = 0; i < count; i++)
		largest = MAX(largest, fabsf(values[i]));
	gain = largest ? (double)INT8_MAX / largest : 0;
	for (size_t i = 0; i < count; i++)
		out[i] = (uint8_t)lrint(values[i] * gain);
	return largest;
}

/* The state is the last message's factors, before they were rounded. */
static int power_encode(struct compressor *compressor, float *scales, uint8_t *bytes,
			struct error *err)
{
	size_t rank = rank_of(compressor->format);
	int rows = (int)compressor->format.rows, columns = (int)compressor->format.columns, ret;
	float *left = compressor->pending + (size_t)rows * columns, *right = left + rank * rows;

	axes_normalise(right, rank, columns, compressor->seed);
	ret = matrix_multiply(left, rows, false, 1, matrix_dense(right, (int)rank, columns),
			      matrix_transposed(compressor->pending, columns, rows), err);
	if (ret)
		return ret;
	ret = axes_orthogonalise(left, scales, rank, rows, err);
	if (ret)
		return ret;
	ret = matrix_multiply(right, columns, false, 1, matrix_dense(left, (int)rank, rows),
			      matrix_dense(compressor->pending, rows, columns), err);
	for (size_t i = 0; !ret && i < rank; i++)
		scales[i] = quantise(bytes + i * rows, left + i * rows, rows) *
			quantise(bytes + rank * rows + i * columns, right + i * columns, columns);
	return ret;
}

static int power_add(float *sum, float gain, struct compress_format format, const float *scales,
		     const uint8_t *bytes, struct error *err)
{
	size_t rank = rank_of(format), lefts = rank * format.rows;
	size_t count = lefts + rank * format.columns;
	int rows = (int)format.rows, columns = (int)format.columns, ret;
	float *factors = malloc(count * sizeof(float));

	if (!factors)
		return error_memory(err);
#pragma omp simd
	for (size_t i = 0; i < count; i++)
		factors[i] = (float)(int8_t)bytes[i] * (1.0f / INT8_MAX);
	for (size_t i = 0; i < lefts; i++)
		factors[i] *= scales[i / format.rows];
	ret = matrix_multiply(sum, columns, true, gain, matrix_transposed(factors, rows, (int)rank),
			      matrix_dense(factors + lefts, (int)rank, columns), err);
	free(factors);
	return ret;
}

const struct compress_method power_sgd_method = { .lay_out = power_lay_out,
						  .encode = power_encode,
						  .add = power_add };
