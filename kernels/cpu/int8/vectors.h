/* SPDX-License-Identifier: MIT */
/* Vectors of codes and of their sums, for the instruction set that the including file describes. */
#pragma once

#include <string.h>

#include "kernels/cpu/f32/vectors.h"
#include "kernels/int8.h"

#define QUAD ((size_t)4) /* products that go into a lane at once */

typedef long long integers __attribute__((vector_size(LANES * sizeof(int32_t))));

TARGET_INLINE integers broadcast_quad(const uint8_t *at)
{
	int32_t quad;

	memcpy(&quad, at, sizeof(quad));
	return INTRINSIC(set1_epi32)(quad);
}

/* In assembly, since GCC otherwise copies every sum to another register and back. */
TARGET_INLINE integers add_products(integers sums, integers codes, integers weights)
{
#if HAS_VNNI
	__asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(weights));
#else
	integers pairs = INTRINSIC(maddubs_epi16)(codes, weights);

	__asm__("vpaddd %1, %0, %0"
		: "+v"(sums)
		: "v"(INTRINSIC(madd_epi16)(pairs, INTRINSIC(set1_epi16)(1))));
#endif
	return sums;
}

TARGET_INLINE vector multiply_add(vector a, vector b, vector c)
{
	return INTRINSIC(fmadd_ps)(a, b, c);
}

TARGET_INLINE vector load_codes(const uint8_t *at)
{
	__m128i codes =
		LANES == 16 ? _mm_loadu_si128((const void *)at) : _mm_loadl_epi64((const void *)at);

	return INTRINSIC(cvtepi32_ps)(INTRINSIC(cvtepu8_epi32)(codes));
}

/* The packing instructions clamp the rest. A NaN becomes zero. */
TARGET_INLINE integers rounded(vector value)
{
	return INTRINSIC(cvtps_epi32)(INTRINSIC(min_ps)(broadcast(INT8_CODE_LIMIT), value));
}

/*
 * @count is at most four. Packing works within quarters of a register, which are then put in order.
 */
TARGET_INLINE void store_codes(uint8_t *at, const vector *values, size_t count)
{
	integers low = INTRINSIC(packs_epi32)(rounded(values[0]), rounded(values[count > 1]));
	integers high = count > 2 ?
		(integers)INTRINSIC(packs_epi32)(rounded(values[2]), rounded(values[count - 1])) :
		low;
	integers codes = INTRINSIC(packus_epi16)(low, high);

#if LANES == 16
	codes = _mm512_permutexvar_epi32(
		_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), codes);
#else
	codes = _mm256_permutevar8x32_epi32(codes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#endif
	memcpy(at, &codes, count * LANES);
}

/* @count values from the start of a position, which has @channels. */
TARGET_FUNCTION void encode(uint8_t *out, const float *in, size_t count, struct int8_scaling coding,
			    size_t channels)
{
	size_t period = int8_period(channels), i = 0, at = 0;

	for (; i + LANES <= count; i += LANES, at = at + LANES < period ? at + LANES : 0) {
		vector value =
			multiply_add(load(in + i), load(coding.gain + at), load(coding.zero + at));

		store_codes(out + i, &value, 1);
	}
	for (; i < count; i++, at++) {
		vector value = multiply_add(broadcast(in[i]), broadcast(coding.gain[at]),
					    broadcast(coding.zero[at]));
		uint8_t codes[LANES];

		store_codes(codes, &value, 1);
		out[i] = codes[0];
	}
}
