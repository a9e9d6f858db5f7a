/* SPDX-License-Identifier: MIT */
/* Conversions between single and half precision, from the formats' definitions. */
#pragma once

#include <math.h>

#include "kernels/shapes.h"

#define HALF_MAX 65504.0f

static inline float reference_from_half(half value)
{
	int exponent = value >> 10 & 31, fraction = value & 1023;
	float magnitude;

	if (exponent == 31)
		magnitude = fraction ? NAN : INFINITY;
	else if (exponent)
		magnitude = ldexpf((float)(fraction + 1024), exponent - 25);
	else
		magnitude = ldexpf((float)fraction, -24);
	return value >> 15 ? -magnitude : magnitude;
}

/* Rounds to the nearest, ties to even. A finite value too large for the format saturates. */
static inline half reference_to_half(float value)
{
	float magnitude = fminf(fabsf(value), HALF_MAX);
	int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
	int steps = (int)nearbyintf(ldexpf(magnitude, 10 - exponent));

	/* A fraction that rounds up to 2048 carries into the exponent, as it should. */
	return (half)((signbit(value) ? 0x8000 : 0) | (((exponent + 14) << 10) + steps));
}
