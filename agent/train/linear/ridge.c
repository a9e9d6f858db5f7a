// SPDX-License-Identifier: MIT
#include "train/linear/ridge.h"

#include <math.h>
#include <stdlib.h>

#include "base/huge_pages.h"
#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"
#include "train/algebra/lapack.h"

/* This many examples are summed in single precision, and those sums in double. */
#define CHUNK ((size_t)2048)
#define READ_PIECE ((size_t)128)
#define STRIP ((size_t)192)

static size_t value_count(const struct sums *sums)
{
	return (sums->width + sums->class_count) * sums->width;
}

static double *right_side(const struct sums *sums)
{
	return sums->values + sums->width * sums->width;
}

int sums_init(struct sums *sums, const struct examples *examples, struct error *err)
{
	sums->width = examples_width(examples);
	sums->class_count = examples->head.class_count;
	sums->values = pages_map(value_count(sums) * sizeof(double));
	return sums->values ? 0 : error_memory(err);
}

void sums_release(struct sums *sums)
{
	pages_unmap(sums->values, value_count(sums) * sizeof(double));
	sums->values = NULL;
}

struct summing {
	struct sums *sums;
	const struct examples *examples;
	struct span chunk;
	float *rows; /* each times the root of its weight; and then a strip for each thread */
};

/* That a photo is not of one class says nothing of which of the others it is. */
static float root_weight(const struct examples *examples, const struct example *example)
{
	return example->positives || examples->head.independent ? sqrtf(example->weight) : 0;
}

static int read_piece(void *context, size_t index, int thread, struct error *err)
{
	struct summing *summing = context;
	size_t first = summing->chunk.first + index * READ_PIECE, width = summing->sums->width;
	struct span span = { .first = first, .end = MIN(first + READ_PIECE, summing->chunk.end) };
	float *row = summing->rows + index * READ_PIECE * width;
	int ret = examples_read(summing->examples, row, span, err);

	for (size_t i = span.first; i < span.end; i++, row += width) {
		float gain = root_weight(summing->examples, &summing->examples->items[i]);

#pragma omp simd
		for (size_t k = 0; k < width; k++)
			row[k] *= gain;
	}
	return ret;
}

static void add_targets(const struct summing *summing)
{
	const struct examples *examples = summing->examples;
	size_t width = summing->sums->width;
	const float *row = summing->rows;

	for (size_t i = summing->chunk.first; i < summing->chunk.end; i++, row += width) {
		const struct example *example = &examples->items[i];
		double gain = root_weight(examples, example) /
			(examples->head.independent ? 1.0 : MAX(example->positives, 1));

		for (uint32_t t = 0; t < example->target_count; t++) {
			struct target target = example_targets(examples, example)[t];
			double *sum = right_side(summing->sums) + target.class * width;

			if (target.negative)
				continue;
#pragma omp simd
			for (size_t k = 0; k < width; k++)
				sum[k] += gain * row[k];
		}
	}
}

/* Each piece adds a strip of X'X's rows, the longest first. The last piece adds Y'X. */
static int multiply_piece(void *context, size_t index, int thread, struct error *err)
{
	struct summing *summing = context;
	size_t width = summing->sums->width, end = width - index * STRIP;
	size_t first = end - MIN(end, STRIP);
	int ret, count = (int)(summing->chunk.end - summing->chunk.first);
	float *strip = summing->rows + (CHUNK + thread * STRIP) * width;
	struct matrix left, right;

	if (index * STRIP >= width) {
		add_targets(summing);
		return 0;
	}
	left = matrix_transposed(summing->rows + first, (int)(end - first), count);
	right = matrix_dense(summing->rows, count, (int)end);
	left.stride = right.stride = (int)width;
	ret = matrix_multiply(strip, (int)end, false, 1, left, right, err);
	for (size_t row = first; !ret && row < end; row++, strip += end) {
		double *sum = summing->sums->values + row * width;

#pragma omp simd
		for (size_t k = 0; k <= row; k++)
			sum[k] += strip[k];
	}
	return ret;
}

int sums_add_examples(struct sums *sums, const struct examples *examples, struct span span,
		      const struct thread_pool *pool, struct error *err)
{
	size_t size = (CHUNK + pool->threads * STRIP) * sums->width * sizeof(float);
	struct summing summing = { .sums = sums, .examples = examples, .rows = pages_map(size) };
	int ret = summing.rows ? 0 : error_memory(err);

	for (size_t first = span.first; !ret && first < span.end; first += CHUNK) {
		summing.chunk =
			(struct span){ .first = first, .end = MIN(first + CHUNK, span.end) };
		ret = thread_pool_run(pool, DIV_ROUND_UP(summing.chunk.end - first, READ_PIECE),
				      read_piece, &summing, err);
		if (!ret)
			ret = thread_pool_run(pool, DIV_ROUND_UP(sums->width, STRIP) + 1,
					      multiply_piece, &summing, err);
	}
	pages_unmap(summing.rows, size);
	return ret;
}

void sums_add(struct sums *sums, const struct sums *more)
{
	for (size_t i = 0; i < value_count(sums); i++)
		sums->values[i] += more->values[i];
}

/* How much of a row of the values is in use. */
static size_t row_length(const struct sums *sums, size_t row)
{
	return MIN(row + 1, sums->width);
}

size_t sums_packed_count(const struct sums *sums)
{
	return sums->width * (sums->width + 1) / 2 + sums->class_count * sums->width;
}

void sums_pack(float *packed, const struct sums *sums)
{
	for (size_t row = 0; row < sums->width + sums->class_count; row++)
		for (size_t i = 0; i < row_length(sums, row); i++)
			*packed++ = (float)sums->values[row * sums->width + i];
}

int sums_add_packed(struct sums *sums, const float *packed, size_t count, struct error *err)
{
	if (count < sums_packed_count(sums))
		return error_malformed(err, "the sums are cut short");
	if (!cpu_all_finite(packed, count))
		return error_malformed(err, "the sums hold NaN or infinity");
	for (size_t row = 0; row < sums->width + sums->class_count; row++) {
		if (row < sums->width && packed[row] < 0)
			return error_malformed(err, "a sum of squares is negative");
		for (size_t i = 0; i < row_length(sums, row); i++)
			sums->values[row * sums->width + i] += *packed++;
	}
	return 0;
}

/* A row of the triangle serves every class while it is in the cache. */
double sums_error(const struct sums *sums, const float *weights)
{
	size_t width = sums->width;
	double error = 0;

	for (size_t row = 0; row < width; row++) {
		const double *products = sums->values + row * width;

		for (size_t at = 0; at < sums->class_count * width; at += width) {
			double before = 0, own = weights[at + row];

#pragma omp simd reduction(+ : before)
			for (size_t i = 0; i < row; i++)
				before += products[i] * weights[at + i];
			error += own *
				(2 * before + own * products[row] - 2 * right_side(sums)[at + row]);
		}
	}
	return error;
}

double sums_variance(const struct sums *sums)
{
	const double *totals = sums->values + (sums->width - 1) * sums->width;
	double weight = totals[sums->width - 1], variance = 0, power = 0;

	for (size_t i = 0; i + 1 < sums->width; i++) {
		power += sums->values[i * sums->width + i] / weight;
		variance += sums->values[i * sums->width + i] / weight - pow(totals[i] / weight, 2);
	}
	/* Examples that are all alike must still get a penalty that outweighs rounding. */
	return fmax(variance, 1e-3 * power) + 1e-12;
}

static int solve(float *solutions, struct sums *scratch, const struct thread_pool *pool,
		 struct error *err)
{
	int ret = lapack_solve(scratch->values, scratch->width, right_side(scratch),
			       scratch->class_count, pool, err);

	for (size_t i = 0; i < scratch->class_count * scratch->width; i++)
		solutions[i] = (float)right_side(scratch)[i];
	return ret;
}

int ridge_solve(float *weights, struct sums *scratch, const struct sums *all,
		const struct sums *without, double penalty, const struct thread_pool *pool,
		struct error *err)
{
	size_t width = all->width, corner = width * width - 1;
	double gain = 1 / fmax(all->values[corner] - (without ? without->values[corner] : 0), 1e-9);
	int ret;

	for (size_t row = 0; row < width + all->class_count; row++) {
		size_t first = row * width, end = first + row_length(all, row);

		for (size_t i = first; i < end; i++)
			scratch->values[i] =
				gain * (all->values[i] - (without ? without->values[i] : 0));
		if (row < width)
			scratch->values[first + row] += row + 1 < width ? penalty : 1e-6;
	}
	ret = lapack_factor(scratch->values, width, pool, err);
	if (ret)
		return ret;
	return solve(weights, scratch, pool, err);
}

int ridge_divide(float *vectors, struct sums *scratch, const struct thread_pool *pool,
		 struct error *err)
{
	for (size_t i = 0; i < scratch->class_count * scratch->width; i++)
		right_side(scratch)[i] = vectors[i];
	return solve(vectors, scratch, pool, err);
}
