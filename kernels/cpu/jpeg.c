// SPDX-License-Identifier: MIT
#include "kernels/cpu/jpeg.h"

#include "kernels/cpu/simd.h"

/* What each frequency adds to the mean of a block's first half, times 2^15. */
static const int32_t half_mean[8] = { 32768, 29692, 0, -10426, 0, 6967, 0, -5906 };

static struct jpeg_term plan_term(int row, int column, int step)
{
	if (!step || !half_mean[row] || !half_mean[column])
		return (struct jpeg_term){ .weight = 0,
					   .limit = INT16_MAX,
					   .sum = 2 * JPEG_COLUMNS };
	return (struct jpeg_term){ .weight = half_mean[row] * step,
				   .limit = (int16_t)(JPEG_TERM_LIMIT / step),
				   .sum = (row ? JPEG_COLUMNS : 0) + (column + 1) / 2 };
}

void cpu_jpeg_plan_terms(struct jpeg_term terms[64], const uint16_t steps[64])
{
	for (int diagonal = 0; diagonal < 15; diagonal++) {
		for (int i = 0; i <= diagonal; i++) {
			int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;

			if (row < 8 && column < 8)
				*terms++ = plan_term(row, column, steps[8 * row + column]);
		}
	}
}

SIMD_INLINE uint8_t to_byte(int32_t value)
{
	return value < 0 ? 0 : value > 255 ? 255 : value;
}

/* libjpeg clamps through a table that wraps at ten bits. */
SIMD_INLINE uint8_t mean_of(int16_t dc, uint16_t step)
{
	return to_byte(((int16_t)(((uint32_t)dc * step + 4) << 3) >> 6) + 128);
}

SIMD_KERNEL void cpu_jpeg_blocks_to_1x1(uint8_t *restrict out, const int16_t *restrict dc,
					uint16_t step, size_t count, bool doubled)
{
	if (doubled)
		for (size_t i = 0; i < count; i++)
			out[2 * i] = out[2 * i + 1] = mean_of(dc[i], step);
	else
		for (size_t i = 0; i < count; i++)
			out[i] = mean_of(dc[i], step);
}

/* The second pass, for the upper row if @sign is 1 and for the lower if it is -1. */
SIMD_INLINE void finish_row(uint8_t *out, int32_t dc, const int32_t *sums, int sign)
{
	const int32_t *odd_rows = sums + JPEG_COLUMNS;
	int32_t even = ((dc * half_mean[0] + sign * odd_rows[0] + 4096) >> 13) * half_mean[0];
	int32_t odd = 0;

	for (int i = 1; i < JPEG_COLUMNS; i++)
		odd += ((sums[i] + sign * odd_rows[i] + 4096) >> 13) * half_mean[2 * i - 1];
	out[0] = to_byte(((even + odd + (1 << 19)) >> 20) + 128);
	out[1] = to_byte(((even - odd + (1 << 19)) >> 20) + 128);
}

SIMD_KERNEL bool cpu_jpeg_blocks_to_2x2(uint8_t *restrict upper, uint8_t *restrict lower,
					const int16_t *restrict dc, uint16_t step,
					const struct jpeg_sums *restrict sums, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		int32_t term = dc[i] * step;

		if (term < -JPEG_TERM_LIMIT || term > JPEG_TERM_LIMIT)
			return false;
		finish_row(upper + 2 * i, term, sums[i].of, 1);
		finish_row(lower + 2 * i, term, sums[i].of, -1);
	}
	return true;
}

SIMD_KERNEL void cpu_jpeg_to_rgb(uint8_t *restrict out, const uint8_t *restrict luma,
				 const uint8_t *restrict blue, const uint8_t *restrict red,
				 size_t count)
{
	for (size_t i = 0; i < count; i++) {
		int32_t y = (luma[i] << 16) + (1 << 15), cb = blue[i] - 128, cr = red[i] - 128;

		out[4 * i] = to_byte((y + 91881 * cr) >> 16);
		out[4 * i + 1] = to_byte((y - 22554 * cb - 46802 * cr) >> 16);
		out[4 * i + 2] = to_byte((y + 116130 * cb) >> 16);
		out[4 * i + 3] = 255;
	}
}
