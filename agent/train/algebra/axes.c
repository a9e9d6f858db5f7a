// SPDX-License-Identifier: MIT
#include "train/algebra/axes.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "kernels/cpu/vector.h"
#include "train/algebra/lapack.h"

/* An axis this much shorter than the longest is rounding error. */
#define NEGLIGIBLE_SIZE 1e-6f
/* Below this length, squares underflow. */
#define LEAST_SIZE 1e-17f

void axes_normalise(float *axes, size_t count, size_t length, uint64_t seed)
{
	for (size_t first = 0; first < count * length; first += length) {
		float *axis = axes + first, gain;

		if (cpu_length(axis, length) < LEAST_SIZE)
			for (uint64_t i = first; i < first + length; i++)
				axes[i] = (float)(int32_t)XXH3_64bits_withSeed(&i, sizeof(i), seed);
		gain = 1 / cpu_length(axis, length);
		for (size_t i = 0; i < length; i++)
			axis[i] *= gain;
	}
}

int axes_orthogonalise(float *axes, float *sizes, size_t count, size_t length, struct error *err)
{
	float least = fmaxf(NEGLIGIBLE_SIZE * cpu_length(axes, count * length), LEAST_SIZE);
	int ret = lapack_singular_vectors(axes, sizes, count, length, err);

	for (size_t i = 0; !ret && i < count; i++) {
		if (sizes[i] >= least)
			continue;
		sizes[i] = 0;
		memset(axes + i * length, 0, length * sizeof(*axes));
	}
	return ret;
}
