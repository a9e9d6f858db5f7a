/* SPDX-License-Identifier: MIT */
/*
 * How heads and features travel. Packing is exact, so every host ends with the same bits; all that
 * is lost is lost beforehand, in delta_round(). The packers append to @out, and the unpackers take
 * as much off the front of @in, or fail with ERROR_MALFORMED and leave anything in @values.
 */
#pragma once

#include "base/struct_type.h"
#include "kernels/shapes.h"

/* Rounding moves the values by less than 0.3 of the precision, relative to their length. */
#define WEIGHT_PRECISION 2e-3
#define PROTOTYPE_PRECISION (1.0 / 12)

/* Round finite values to multiples of a power of two, at most @precision times their rms. */
void delta_round(float *values, size_t count, double precision);

/*
 * Any finite values will do, but rounded ones pack well, and better still if they are close to a
 * multiple of @base. That is NULL or as many finite values, and the receiver needs the same.
 */
int delta_pack(struct bytes *out, const float *values, const float *base, size_t count,
	       struct error *err);
/* @values may be @base. */
int delta_unpack(struct slice *in, float *values, const float *base, size_t count,
		 struct error *err);

/* Adds at most three bytes. Unpacking refuses NaN and infinity. */
int halves_pack(struct bytes *out, const half *values, size_t count, struct error *err);
int halves_unpack(struct slice *in, half *values, size_t count, struct error *err);
