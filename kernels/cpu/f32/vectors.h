/* SPDX-License-Identifier: MIT */
/* Vectors of LANES floats, for the instruction set TARGET with its REGISTERS and INTRINSICs. */
#pragma once

#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/f32.h"

#define TARGET_FUNCTION static __attribute__((target(TARGET), unused))
#define TARGET_INLINE static inline __attribute__((target(TARGET), always_inline))

/* An array of vectors stays in registers only if every loop over it is unrolled. */
#define for_unrolled(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; (i) < (count); (i)++)

#define LINE 16 /* floats in a line of the cache */

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t vector_bits __attribute__((vector_size(LANES * sizeof(float))));

/* Addresses to fetch, @step floats further each time. */
struct stream {
	const float *at;
	size_t step;
};

static inline size_t min_size(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t div_round_up(size_t count, size_t part)
{
	return (count + part - 1) / part;
}

static inline size_t round_up(size_t count, size_t part)
{
	return div_round_up(count, part) * part;
}

/* The size of the fewest, nearly equal parts of @count that are within @limit. */
static inline size_t even_part(size_t count, size_t limit)
{
	return div_round_up(count, div_round_up(count, limit ?: 1));
}

/* Into the second-level cache. @at need not be mapped. */
TARGET_INLINE void prefetch(const float *at)
{
	__builtin_prefetch(at, 0, 1);
}

TARGET_INLINE vector load(const float *at)
{
	return INTRINSIC(loadu_ps)(at);
}

TARGET_INLINE void store(float *at, vector value)
{
	INTRINSIC(storeu_ps)(at, value);
}

TARGET_INLINE vector broadcast(float value)
{
	return INTRINSIC(set1_ps)(value);
}

/* Keeps the compiler from loading @value again for each use. */
TARGET_INLINE vector keep_in_register(vector value)
{
	__asm__("" : "+v"(value));
	return value;
}

/* A NaN in @value is kept. */
TARGET_INLINE vector at_least(vector floor, vector value)
{
	return INTRINSIC(max_ps)(floor, value);
}

union quads {
	vector all;
	__m128 parts[LANES / 4];
};

TARGET_INLINE float largest_lane(vector value)
{
	union quads quads = { value };
	__m128 top = quads.parts[0];

	for_unrolled(i, LANES / 4 - 1)
		top = _mm_max_ps(top, quads.parts[i + 1]);
	top = _mm_max_ps(top, _mm_movehl_ps(top, top));
	return top[0] > top[1] ? top[0] : top[1];
}

TARGET_INLINE float lane_total(vector value)
{
	union quads quads = { value };
	__m128 sum = quads.parts[0];

	for_unrolled(i, LANES / 4 - 1)
		sum += quads.parts[i + 1];
	return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

/*
 * e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. It stops at e^-60, since products with
 * anything smaller could be denormal, and slow.
 */
TARGET_INLINE vector exponential(vector x)
{
	const float rounder = 0x1.8p23f + 127; /* leaves n's biased exponent in the low bits */
	vector shifted, n, r, series = broadcast(1 / 720.f);

	x = at_least(broadcast(-60), x);
	shifted = x * (float)M_LOG2E + rounder;
	n = shifted - rounder;
	r = x - n * 0.693359375f + n * 2.12194440e-4f;
	series = (series * r + 1 / 120.f) * r + 1 / 24.f;
	series = (series * r + 1 / 6.f) * r + 1 / 2.f;
	series = (series * r + 1) * r + 1;
	return series * (vector)((vector_bits)shifted << 23);
}

/* With Abramowitz and Stegun's formula 7.1.26 for erf, which is within 1.5e-7. */
TARGET_INLINE vector gelu(vector x)
{
	vector size = at_least(-x, x), t = 1 / (size * (float)(0.3275911 * M_SQRT1_2) + 1);
	vector tail = (t * 1.061405429f - 1.453152027f) * t + 1.421413741f;

	tail = ((tail * t - 0.284496736f) * t + 0.254829592f) * t;
	return at_least(broadcast(0), x) - 0.5f * size * tail * exponential(-0.5f * x * x);
}

TARGET_INLINE void transpose_four(float *out, size_t out_stride, const float *in, size_t in_stride)
{
	__m128 rows[4];

	for_unrolled(i, 4)
		rows[i] = _mm_loadu_ps(in + i * in_stride);
	_MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
	for_unrolled(i, 4)
		_mm_storeu_ps(out + i * out_stride, rows[i]);
}

/* @out[i][j] = @in[j][i], where @in's rows are @in_stride apart and its columns @in_step. */
TARGET_FUNCTION void transpose(float *out, size_t out_stride, const float *in, size_t in_stride,
			       size_t in_step, size_t rows, size_t columns)
{
	for (size_t first = 0; first < columns; first += LINE) {
		size_t end = min_size(columns, first + LINE), j = 0;

		for (; in_step == 1 && end % 4 == 0 && j + 4 <= rows; j += 4)
			for (size_t i = first; i < end; i += 4)
				transpose_four(out + i * out_stride + j, out_stride,
					       in + j * in_stride + i, in_stride);
		for (; j < rows; j++)
			for (size_t i = first; i < end; i++)
				out[i * out_stride + j] = in[j * in_stride + i * in_step];
	}
}
