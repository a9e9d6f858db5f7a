/* SPDX-License-Identifier: MIT */
/* From a JPEG's coefficients to pixels at 1/8 scale, rounded as libjpeg-turbo rounds. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The largest dequantised term that jpeg_sums holds. Eight-bit samples make about half of it. */
#define JPEG_TERM_LIMIT 2047

/*
 * A block on its way to 2x2 pixels. Only rows and columns 0, 1, 3, 5 and 7 bear on those, and the
 * inverse DCT's first pass is linear, so each AC term is added as it is read: to its column's sum
 * for row 0, to its column's sum for the odd rows, or to the last sum, which nothing reads.
 */
#define JPEG_COLUMNS 5
struct jpeg_sums {
	int32_t of[2 * JPEG_COLUMNS + 1];
};

struct jpeg_term {
	int32_t weight;
	int16_t limit; /* on its size as coded */
	uint16_t sum;
};

/* Where each term goes, in zigzag order. @steps is the quantisation table, row by row. */
void cpu_jpeg_plan_terms(struct jpeg_term terms[64], const uint16_t steps[64]);

/* One sample from each block's DC term, written twice if @doubled. */
void cpu_jpeg_blocks_to_1x1(uint8_t *out, const int16_t *dc, uint16_t step, size_t count,
			    bool doubled);

/* Two samples in each of two rows from each block. False if a DC term is over the limit. */
bool cpu_jpeg_blocks_to_2x2(uint8_t *upper, uint8_t *lower, const int16_t *dc, uint16_t step,
			    const struct jpeg_sums *sums, size_t count);

/* Four-byte pixels from JFIF's YCbCr. */
void cpu_jpeg_to_rgb(uint8_t *out, const uint8_t *luma, const uint8_t *blue, const uint8_t *red,
		     size_t count);
