// SPDX-License-Identifier: MIT
#include "kernels/cpu/resize.h"

#include "kernels/cpu/simd.h"

#define ROUNDING (1 << (RESAMPLE_BITS - 1))
#define STRIP 256

typedef int32_t pixel_sums __attribute__((vector_size(16)));

SIMD_INLINE uint8_t to_byte(int32_t sum)
{
	sum >>= RESAMPLE_BITS;
	return sum < 0 ? 0 : sum > 255 ? 255 : sum;
}

SIMD_KERNEL void cpu_resize_row(uint8_t *restrict out, const uint8_t *restrict in, int origin,
				const struct resample_axis *x)
{
	size_t stride = resample_axis_stride(x);

	for (int column = 0; column < x->count; column++) {
		const uint8_t *pixel = in + (x->first[column] - origin) * PIXEL_BYTES;
		const int32_t *weights = x->weights + column * stride;
		pixel_sums sums = { ROUNDING, ROUNDING, ROUNDING, ROUNDING };

		for (int tap = 0; tap < x->taps[column]; tap++, pixel += PIXEL_BYTES)
			sums += (pixel_sums){ pixel[0], pixel[1], pixel[2], pixel[3] } *
				weights[tap];
		for (size_t channel = 0; channel < PIXEL_BYTES; channel++)
			*out++ = to_byte(sums[channel]);
	}
}

SIMD_KERNEL void cpu_resize_columns(uint8_t *restrict out, const uint8_t *restrict in,
				    size_t row_bytes, const struct resample_axis *y)
{
	size_t stride = resample_axis_stride(y);

	for (int row = 0; row < y->count; row++) {
		const uint8_t *top = in + (y->first[row] - y->first[0]) * row_bytes;

		for (size_t start = 0; start < row_bytes; start += STRIP) {
			size_t count = row_bytes - start < STRIP ? row_bytes - start : STRIP;
			int32_t sums[STRIP];

			for (size_t i = 0; i < count; i++)
				sums[i] = ROUNDING;
			for (int tap = 0; tap < y->taps[row]; tap++) {
				const uint8_t *bytes = top + tap * row_bytes + start;
				int32_t weight = y->weights[row * stride + tap];

				for (size_t i = 0; i < count; i++)
					sums[i] += bytes[i] * weight;
			}
			for (size_t i = 0; i < count; i++)
				*out++ = to_byte(sums[i]);
		}
	}
}
