// SPDX-License-Identifier: MIT
/* The parts that the compiler vectorises well enough. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/int8.h"
#include "kernels/cpu/simd.h"

SIMD_INLINE void take_larger(uint8_t *restrict out, const uint8_t *restrict in, size_t count)
{
	for (size_t i = 0; i < count; i++)
		out[i] = in[i] > out[i] ? in[i] : out[i];
}

SIMD_KERNEL void int8_max_pool(uint8_t *out, struct shape out_shape, const uint8_t *in,
			       struct shape in_shape, struct window window)
{
	size_t channels = out_shape.channels;

	memset(out, 0, shape_size(out_shape));
	for (long row = 0; row < out_shape.height; row++) {
		long top = row * window.stride - window.pad_y;

		for (long column = 0; column < out_shape.width; column++, out += channels) {
			long left = column * window.stride - window.pad_x;

			for (long y = top < 0 ? 0 : top;
			     y < top + window.height && y < in_shape.height; y++)
				for (long x = left < 0 ? 0 : left;
				     x < left + window.width && x < in_shape.width; x++)
					take_larger(out, in + (y * in_shape.width + x) * channels,
						    channels);
		}
	}
}

SIMD_KERNEL float int8_round(int8_t *rounded, float *weights, const float *steps, size_t count,
			     size_t taps)
{
	float largest = 0, unit, gain;

#pragma omp simd reduction(max : largest)
	for (size_t i = 0; i < count; i++) {
		weights[i] *= steps[i];
		largest = fabsf(weights[i]) > largest ? fabsf(weights[i]) : largest;
	}
	/* A carried error must not take a weight past the limit. */
	unit = fmaxf(largest, 1e-30f) / (INT8_WEIGHT_LIMIT - (taps > 1 ? 0.1f : -0.4f));
	gain = 1 / unit;
	for (size_t i = 0; taps == 1 && i < count; i++) {
		float level = rintf(weights[i] * gain);

		rounded[i] = (int8_t)(int)level;
		weights[i] -= level * unit;
	}
	for (size_t first = 0; taps > 1 && first < count; first += taps) {
		float carried = 0;

		for (size_t i = first; i < first + taps; i++) {
			float level = rintf(weights[i] * gain + carried);

			rounded[i] = (int8_t)(int)level;
			weights[i] -= level * unit;
			carried += weights[i] * gain;
		}
	}
	return unit;
}
