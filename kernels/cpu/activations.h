/* SPDX-License-Identifier: MIT */
/* Functions of one number, written so that a loop over them can be vectorised. */
#pragma once

#include <math.h>
#include <string.h>

#include "kernels/cpu/simd.h"
#include "kernels/shapes.h"

/* e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2, where seven terms of the series suffice. */
SIMD_INLINE float exp_negative(float x)
{
	const float ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f;
	float r, series, power;
	int32_t n;

	x = x > -87 ? x : -87;
	n = (int32_t)(x * (float)M_LOG2E - 0.5f);
	r = x - (float)n * ln2_high - (float)n * ln2_low;
	series = 1 +
		r *
			(1 +
			 r *
				 (1 / 2.f +
				  r *
					  (1 / 6.f +
					   r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
	n = (n + 127) << 23;
	memcpy(&power, &n, sizeof(power));
	return series * power;
}

SIMD_INLINE float sigmoid(float x)
{
	float small = exp_negative(-fabsf(x));

	return (x < 0 ? small : 1) / (1 + small);
}

SIMD_INLINE float tanh_gelu_gate(float x)
{
	return sigmoid(x * (TANH_GELU_LINEAR + TANH_GELU_CUBIC * x * x));
}

SIMD_INLINE float relu6(float x)
{
	x = x < 0 ? 0 : x;
	return x > 6 ? 6 : x;
}
