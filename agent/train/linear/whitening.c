// SPDX-License-Identifier: MIT
#include "train/linear/whitening.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/cpu/matrix.h"
#include "head/delta.h"
#include "kernels/cpu/vector.h"

/* The whitened feature that a bias is the weight of. */
#define BIAS_FEATURE 0.15f
/* A feature whose deviation is a smaller fraction of its mean is constant, but for rounding. */
#define CONSTANT 1e-5
#define MOST_SCALE 1e15f
/* No axis is shrunk to a smaller share of the variance, which fp16 could not resolve. */
#define LEAST_FLOOR 1e-4

size_t whitening_rank(size_t class_count, size_t feature_count)
{
	size_t affordable = MAX(class_count / 4, 16 * KIB / feature_count);

	return MIN(MIN(MAX(affordable, 4), AXIS_LIMIT), feature_count);
}

int whitening_init(struct whitening *whitening, size_t class_count, size_t feature_count,
		   bool independent, struct memory_pool *memory, struct error *err)
{
	size_t rank = whitening_rank(class_count, feature_count);
	size_t size = (2 + rank) * feature_count + (1 + class_count) * rank;

	*whitening = (struct whitening){ .class_count = class_count,
					 .feature_count = feature_count,
					 .rank = rank,
					 .offset = independent ? -logf((float)class_count) : 0 };
	whitening->mean = pool_calloc(memory, size, sizeof(float));
	if (!whitening->mean)
		return error_memory(err);
	whitening->scale = whitening->mean + feature_count;
	whitening->shrink = whitening->scale + feature_count;
	whitening->axes = whitening->shrink + rank;
	whitening->scratch = whitening->axes + rank * feature_count;
	return 0;
}

static void rescale(struct whitening *whitening, double variance)
{
	for (size_t i = 0; variance > 0 && i < whitening->feature_count; i++)
		whitening->scale[i] = (float)fmin(whitening->scale[i] / sqrt(variance), MOST_SCALE);
}

/* Features go only half way to equal variance, since the faint ones are mostly noise. */
int whitening_standardise(struct whitening *whitening, const double *mean, const double *variance,
			  uint64_t seed, struct error *err)
{
	size_t count = whitening->feature_count;
	double total = 0, scaled = 0;
	float sizes[AXIS_LIMIT];

	for (size_t i = 0; i < count; i++)
		total += variance[i];
	for (size_t i = 0; i < count; i++) {
		bool varies = sqrt(variance[i]) > CONSTANT * fabs(mean[i]) + 1 / MOST_SCALE;
		double scale = varies ? pow(variance[i] + 0.1 * total / (double)count, -0.25) : 0;

		whitening->mean[i] = (float)mean[i];
		whitening->scale[i] = (float)scale;
		scaled += variance[i] * scale * scale;
	}
	rescale(whitening, scaled);
	axes_normalise(whitening->axes, whitening->rank, count, seed);
	whitening->bulk = total;
	return axes_orthogonalise(whitening->axes, sizes, whitening->rank, count, err);
}

/* Each axis is shrunk to the variance of the least, or to what so few examples can make out. */
int whitening_iterate(struct whitening *whitening, const float *sketch, double total, bool last,
		      uint64_t examples, struct error *err)
{
	size_t beyond = whitening->feature_count - whitening->rank;
	double least = total, floor, along = 0, left = 0;
	float variances[AXIS_LIMIT];
	int ret;

	memcpy(whitening->axes, sketch, whitening->rank * whitening->feature_count * sizeof(float));
	ret = axes_orthogonalise(whitening->axes, variances, whitening->rank,
				 whitening->feature_count, err);
	if (ret || !last || !total)
		return ret;
	for (size_t i = 0; i < whitening->rank; i++)
		least = fmin(least, variances[i]);
	floor = fmax(least, total * fmax(1 / (double)examples, LEAST_FLOOR));
	for (size_t i = 0; i < whitening->rank; i++) {
		if (variances[i] > floor)
			whitening->shrink[i] = (float)(1 - sqrt(floor / variances[i]));
		along += variances[i];
		left += fmin(variances[i], floor);
	}
	left += fmax(total - along, 0);
	rescale(whitening, left);
	least = beyond ? fmax(total - along, 0) / (double)beyond : least;
	whitening->faint = whitening->bulk * least / total;
	whitening->bulk *= left / total;
	return 0;
}

int sketch_pack(struct bytes *out, float *values, size_t count, struct error *err)
{
	half *halves = malloc(count * sizeof(half));
	int ret;

	if (!halves)
		return error_memory(err);
	for (size_t i = 0; i < count; i++)
		values[i] = fminf(fmaxf(values[i], -1), 1);
	cpu_to_half(halves, values, count);
	cpu_from_half(values, halves, count);
	ret = halves_pack(out, halves, count, err);
	free(halves);
	return ret;
}

static bool within(const float *values, size_t count, float least, float most)
{
	for (size_t i = 0; i < count; i++)
		if (!(values[i] >= least && values[i] <= most))
			return false;
	return true;
}

int sketch_unpack(struct slice in, float *values, size_t count, struct error *err)
{
	half *halves = malloc(count * sizeof(half));
	int ret = halves ? halves_unpack(&in, halves, count, err) : error_memory(err);

	if (!ret)
		cpu_from_half(values, halves, count);
	free(halves);
	if (!ret && (in.size || !within(values, count, -1, 1)))
		return error_malformed(err, "the features' axes are too many or too long");
	return ret;
}

int whitening_pack(struct whitening *whitening, struct packed_whitening *packed, struct bytes *room,
		   struct error *err)
{
	int ret =
		sketch_pack(room, whitening->axes, whitening->rank * whitening->feature_count, err);

	packed->values = whitening->mean;
	packed->count = 2 * whitening->feature_count + whitening->rank;
	packed->axes = bytes_slice(room);
	return ret;
}

int whitening_unpack(struct whitening *whitening, const struct packed_whitening *packed,
		     struct error *err)
{
	size_t count = whitening->feature_count;

	if (packed->count != 2 * count + whitening->rank ||
	    !within(packed->values, count, -FEATURE_MOST, FEATURE_MOST) ||
	    !within(packed->values + count, count, 0, MOST_SCALE) ||
	    !within(packed->values + 2 * count, whitening->rank, 0, 1))
		return error_malformed(err, "the features' scales are cut short or absurd");
	memcpy(whitening->mean, packed->values, packed->count * sizeof(float));
	return sketch_unpack(packed->axes, whitening->axes, whitening->rank * count, err);
}

static int shrink(struct whitening *whitening, float *rows, struct error *err)
{
	int classes = (int)whitening->class_count, count = (int)whitening->feature_count;
	struct matrix weights = matrix_dense(rows, classes, count);
	int rank = (int)whitening->rank, ret;
	float *along = whitening->scratch;

	weights.stride = count + 1;
	ret = matrix_multiply(along, rank, false, 1, weights,
			      matrix_transposed(whitening->axes, count, rank), err);
	if (ret)
		return ret;
	for (size_t i = 0; i < whitening->class_count * rank; i++)
		along[i] *= whitening->shrink[i % rank];
	return matrix_multiply(rows, count + 1, true, -1, matrix_dense(along, classes, rank),
			       matrix_dense(whitening->axes, rank, count), err);
}

int whitening_weights(struct whitening *whitening, float *raw, const float *weights,
		      struct error *err)
{
	size_t count = whitening->feature_count;
	int ret;

	memcpy(raw, weights, whitening->class_count * (count + 1) * sizeof(float));
	ret = shrink(whitening, raw, err);
	for (size_t c = 0; !ret && c < whitening->class_count; c++, raw += count + 1) {
#pragma omp simd
		for (size_t i = 0; i < count; i++)
			raw[i] *= whitening->scale[i];
		raw[count] = whitening->offset + BIAS_FEATURE * raw[count] -
			cpu_dot(raw, whitening->mean, count);
	}
	return ret;
}

int whitening_gradient(struct whitening *whitening, float *gradient, struct error *err)
{
	size_t count = whitening->feature_count;

	for (size_t c = 0; c < whitening->class_count; c++) {
		float *row = gradient + c * (count + 1), bias = row[count];

#pragma omp simd
		for (size_t i = 0; i < count; i++)
			row[i] = (row[i] - bias * whitening->mean[i]) * whitening->scale[i];
		row[count] = bias * BIAS_FEATURE;
	}
	return shrink(whitening, gradient, err);
}
