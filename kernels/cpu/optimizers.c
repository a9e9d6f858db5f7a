// SPDX-License-Identifier: MIT
#include "kernels/cpu/optimizers.h"

#include <math.h>

#include "kernels/cpu/simd.h"

#define MOMENTUM 0.9
#define SQUARE_MOMENTUM 0.999
#define EPSILON 1e-8f

/* The moments of a dead unit shrink for ever, and denormal numbers are very slow. */
SIMD_INLINE float flush(float value, float least)
{
	return fabsf(value) < least ? 0 : value;
}

SIMD_KERNEL void cpu_adamw(float *weights, float *gradients, float *means, float *squares,
			   size_t count, double rate, double decay, uint64_t step)
{
	float stride = (float)(rate / (1 - pow(MOMENTUM, (double)step + 1)));
	float unbias = (float)(1 / sqrt(1 - pow(SQUARE_MOMENTUM, (double)step + 1)));
	float kept = (float)(1 - rate * decay);

#pragma omp simd
	for (size_t i = 0; i < count; i++) {
		float gradient = flush(gradients[i], 1e-16f);
		float mean =
			flush(means[i] + (float)(1 - MOMENTUM) * (gradient - means[i]), 1e-24f);
		float square = (float)SQUARE_MOMENTUM * squares[i] +
			(float)(1 - SQUARE_MOMENTUM) * gradient * gradient;

		weights[i] = kept * weights[i] - stride * mean / (sqrtf(square) * unbias + EPSILON);
		means[i] = mean;
		squares[i] = flush(square, 1e-36f);
		gradients[i] = 0;
	}
}

SIMD_KERNEL void cpu_sgd(float *weights, float *gradients, float *momenta, size_t count,
			 double rate, double decay)
{
#pragma omp simd
	for (size_t i = 0; i < count; i++) {
		momenta[i] = flush((float)MOMENTUM * momenta[i] + gradients[i] +
					   (float)decay * weights[i],
				   1e-24f);
		weights[i] -= (float)rate * momenta[i];
		gradients[i] = 0;
	}
}
