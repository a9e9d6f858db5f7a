// SPDX-License-Identifier: MIT
#include "kernels/reference/resize.h"

static uint8_t to_byte(int64_t sum)
{
	sum = (sum + (1 << (RESAMPLE_BITS - 1))) >> RESAMPLE_BITS;
	return sum < 0 ? 0 : sum > 255 ? 255 : sum;
}

static uint8_t across(const uint8_t *row, const struct resample_axis *x, size_t byte)
{
	size_t column = byte / PIXEL_BYTES;
	int64_t sum = 0;

	for (int tap = 0; tap < x->taps[column]; tap++)
		sum += (int64_t)x->weights[column * resample_axis_stride(x) + tap] *
			row[(x->first[column] + tap) * PIXEL_BYTES + byte % PIXEL_BYTES];
	return to_byte(sum);
}

void reference_resize(uint8_t *out, const uint8_t *in, const struct resample_axis *x,
		      const struct resample_axis *y)
{
	size_t in_stride = x->source_size * PIXEL_BYTES;

	for (int row = 0; row < y->count; row++) {
		for (size_t byte = 0; byte < x->count * PIXEL_BYTES; byte++) {
			int64_t sum = 0;

			for (int tap = 0; tap < y->taps[row]; tap++)
				sum += (int64_t)y->weights[row * resample_axis_stride(y) + tap] *
					across(in + (y->first[row] + tap) * in_stride, x, byte);
			*out++ = to_byte(sum);
		}
	}
}
