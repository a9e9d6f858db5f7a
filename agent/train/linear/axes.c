// SPDX-License-Identifier: MIT
#include "train/linear/axes.h"

#include <math.h>
#include <xxhash.h>

#include "kernels/cpu/vector.h"

#define MOST_SWEEPS 16
#define NEGLIGIBLE_COSINE 1e-4
/* An axis this much shorter than the longest is rounding error. */
#define NEGLIGIBLE_SIZE 1e-6f
/* And below this, squares underflow. */
#define LEAST_SIZE 1e-17f

static void scale(float *axis, size_t length, float gain)
{
	for (size_t i = 0; i < length; i++)
		axis[i] *= gain;
}

void axes_revive(float *axes, size_t count, size_t length, uint64_t seed)
{
	for (size_t first = 0; first < count * length; first += length) {
		float *axis = axes + first;

		if (cpu_length(axis, length) < LEAST_SIZE)
			for (uint64_t i = first; i < first + length; i++)
				axes[i] = (float)(int32_t)XXH3_64bits_withSeed(&i, sizeof(i), seed);
		scale(axis, length, 1 / cpu_length(axis, length));
	}
}

/* Jacobi's rotation, which leaves two axes at right angles. Returns whether they needed it. */
static bool turn(float *a, float *b, size_t length, float least)
{
	double size_a = cpu_length(a, length), size_b = cpu_length(b, length);
	double along = cpu_dot(a, b, length), angle;
	float cosine, sine;

	if (MIN(size_a, size_b) < least || fabs(along) <= NEGLIGIBLE_COSINE * size_a * size_b)
		return false;
	angle = atan2(2 * along, size_a * size_a - size_b * size_b) / 2;
	cosine = (float)cos(angle);
	sine = (float)sin(angle);
#pragma omp simd
	for (size_t i = 0; i < length; i++) {
		float was = a[i];

		a[i] = cosine * was + sine * b[i];
		b[i] = cosine * b[i] - sine * was;
	}
	return true;
}

void axes_straighten(float *axes, float *sizes, size_t count, size_t length)
{
	float least = fmaxf(NEGLIGIBLE_SIZE * cpu_length(axes, count * length), LEAST_SIZE);
	bool turned = true;

	for (int sweep = 0; turned && sweep < MOST_SWEEPS; sweep++) {
		turned = false;
		for (size_t i = 0; i < count; i++)
			for (size_t k = i + 1; k < count; k++)
				turned |= turn(axes + i * length, axes + k * length, length, least);
	}
	for (size_t i = 0; i < count; i++, axes += length) {
		float size = cpu_length(axes, length);

		sizes[i] = size < least ? 0 : size;
		scale(axes, length, size < least ? 0 : 1 / size);
	}
}
