// SPDX-License-Identifier: MIT
/*
 * Each value becomes a 32-bit code, less the code of its guess from the base. The differences are
 * folded so that small ones have zeros on top, and packed as four planes of bytes.
 */
#include "head/delta.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/byte_compression.h"

/* The exponents of the powers of two that a float can hold. */
#define LEAST_EXPONENT (FLT_MIN_EXP - FLT_MANT_DIG)
#define MOST_EXPONENT (FLT_MAX_EXP - 1)
#define NO_STEP INT32_MAX
#define MOST_STEPS 0x1p30

struct delta_header {
	int32_t exponent; /* of the step that codes count; with NO_STEP they are floats' bits */
	float gain; /* the guess is the base times this */
};

void delta_round(float *values, size_t count, double precision)
{
	double squares = 0, step;

	for (size_t i = 0; i < count; i++)
		squares += (double)values[i] * values[i];
	step = squares ? precision * sqrt(squares / (double)count) : 0;
	step = ldexp(1, ilogb(fmin(fmax(step, FLT_TRUE_MIN), FLT_MAX)));
	for (size_t i = 0; i < count; i++) {
		double rounded = rint(values[i] / step) * step;

		if (fabs(rounded) > FLT_MAX)
			rounded -= copysign(step, rounded);
		/* A count of steps cannot stand for negative zero. */
		values[i] = rounded ? (float)rounded : 0;
	}
}

static uint32_t bits_of(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

/* Of the largest power of two of which all the values are multiples. */
static int32_t find_step_exponent(const float *values, size_t count)
{
	int exponent = MOST_EXPONENT;
	float largest = 0;

	for (size_t i = 0; i < count; i++) {
		uint32_t bits = bits_of(values[i]);
		int biased = (int)(bits >> 23 & 0xff);

		if (values[i])
			exponent = MIN(exponent,
				       LEAST_EXPONENT + MAX(biased, 1) - 1 +
					       __builtin_ctz(bits | 1 << 23));
		else if (bits)
			return NO_STEP;
		largest = MAX(largest, fabsf(values[i]));
	}
	return largest <= ldexp(MOST_STEPS, exponent) ? exponent : NO_STEP;
}

/* By least squares, so that a base which is no help is ignored. */
static float find_gain(const float *values, const float *base, size_t count)
{
	double along = 0, squares = 0;

	for (size_t i = 0; base && i < count; i++) {
		along += (double)values[i] * base[i];
		squares += (double)base[i] * base[i];
	}
	return fabs(along) < squares * FLT_MAX ? (float)(along / squares) : 0;
}

/* 0 if the codes are the bits of floats. */
static double steps_in_one(struct delta_header header)
{
	return header.exponent == NO_STEP ? 0 : ldexp(1, -header.exponent);
}

/*
 * The product of two floats and a power of two is exact in a double, so any processor finds the
 * same code.
 */
static uint32_t encode(double value, double steps)
{
	double limit = steps ? MOST_STEPS / steps : FLT_MAX;

	value = MAX(MIN(value, limit), -limit);
	return steps ? (uint32_t)lrint(value * steps) : bits_of((float)value);
}

static uint32_t guess(const float *base, size_t index, float gain, double steps)
{
	return gain ? encode((double)gain * base[index], steps) : 0;
}

int delta_pack(struct bytes *out, const float *values, const float *base, size_t count,
	       struct error *err)
{
	struct delta_header header = { .exponent = find_step_exponent(values, count),
				       .gain = find_gain(values, base, count) };
	double steps = steps_in_one(header);
	uint8_t *planes = malloc(4 * count + 1);
	int ret = 0;

	if (!planes)
		return error_memory(err);
	for (size_t i = 0; i < count; i++) {
		uint32_t code = encode(values[i], steps) - guess(base, i, header.gain, steps);

		code = code << 1 ^ -(code >> 31);
		for (size_t plane = 0; plane < 4; plane++)
			planes[plane * count + i] = code >> 8 * plane;
	}
	bytes_add(out, &header, sizeof(header));
	for (size_t plane = 0; !ret && plane < 4; plane++)
		ret = packing_add(out, planes + plane * count, count, err);
	free(planes);
	return ret;
}

static int decode(float *values, const uint8_t *planes, const float *base, size_t count,
		  struct delta_header header, struct error *err)
{
	double steps = steps_in_one(header);

	for (size_t i = 0; i < count; i++) {
		uint32_t code = 0;

		for (size_t plane = 0; plane < 4; plane++)
			code |= (uint32_t)planes[plane * count + i] << 8 * plane;
		code = (code >> 1 ^ -(code & 1)) + guess(base, i, header.gain, steps);
		if (steps)
			values[i] = (float)((int32_t)code / steps);
		else
			memcpy(&values[i], &code, sizeof(code));
		if (!isfinite(values[i]))
			return error_malformed(err, "a weight is NaN or infinite");
	}
	return 0;
}

int delta_unpack(struct slice *in, float *values, const float *base, size_t count,
		 struct error *err)
{
	struct delta_header header;
	uint8_t *planes;
	int ret = 0;

	if (!slice_take(in, &header, sizeof(header)) || !isfinite(header.gain) ||
	    header.exponent < LEAST_EXPONENT ||
	    (header.exponent > MOST_EXPONENT && header.exponent != NO_STEP))
		return error_malformed(err, "packed weights are damaged");
	if (header.gain && !base)
		return error_malformed(err, "weights are packed against a base that is not here");
	planes = malloc(4 * count + 1);
	if (!planes)
		return error_memory(err);
	for (size_t plane = 0; !ret && plane < 4; plane++)
		ret = packing_take(in, planes + plane * count, count, err);
	if (!ret)
		ret = decode(values, planes, base, count, header, err);
	free(planes);
	return ret;
}

/*
 * After a ReLU many features are zero. The low bytes of those whose high byte is zero therefore go
 * in a plane of their own, where they cost next to nothing.
 */
int halves_pack(struct bytes *out, const half *values, size_t count, struct error *err)
{
	uint8_t *high = malloc(3 * count + 1), *low, *small;
	size_t lows = 0;
	int ret;

	if (!high)
		return error_memory(err);
	low = high + count;
	small = low + count;
	for (size_t i = 0; i < count; i++) {
		half value = values[i];

		high[i] = value >> 8;
		low[lows] = small[i - lows] = (uint8_t)value;
		lows += value > UINT8_MAX;
	}
	ret = packing_add(out, high, count, err);
	if (!ret)
		ret = packing_add(out, low, lows, err);
	if (!ret)
		ret = packing_add(out, small, count - lows, err);
	free(high);
	return ret;
}

int halves_unpack(struct slice *in, half *values, size_t count, struct error *err)
{
	uint8_t *high = malloc(2 * count + 1), *low;
	size_t lows = 0;
	bool finite = true;
	int ret;

	if (!high)
		return error_memory(err);
	low = high + count;
	ret = packing_take(in, high, count, err);
	for (size_t i = 0; !ret && i < count; i++) {
		lows += high[i] != 0;
		finite &= half_is_finite(high[i] << 8);
	}
	if (!ret)
		ret = packing_take(in, low, lows, err);
	if (!ret)
		ret = packing_take(in, low + lows, count - lows, err);
	for (size_t i = 0, taken = 0; !ret && i < count; i++) {
		/* A branch here would be mispredicted half the time. */
		size_t large = high[i] != 0, mask = -large;

		values[i] = high[i] << 8 | low[(taken & mask) | ((lows + i - taken) & ~mask)];
		taken += large;
	}
	free(high);
	return ret || finite ? ret : error_malformed(err, "a feature is NaN or infinite");
}
