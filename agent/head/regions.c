// SPDX-License-Identifier: MIT
#include "head/regions.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/cpu/vector.h"
#include "kernels/reference/half.h"

#define ROTATION_BLOCK ((size_t)256)

/* The step, in deviations, at which four even levels fit a normal distribution best. */
#define LEVEL_STEP 0.9957f
#define MIDDLE_LEVEL 1.5f

static size_t block_size(size_t width)
{
	return MIN(width & -width, ROTATION_BLOCK);
}

/* Flip a fixed, random half of the signs, and scale so that mixing keeps the length. */
static void flip_signs(float *values, size_t width)
{
	float gain = 1 / sqrtf((float)block_size(width));
	uint32_t random = 1;

	for (size_t i = 0; i < width; i++) {
		random = random * 1664525 + 1013904223;
		values[i] *= random >> 31 ? -gain : gain;
	}
}

static void mix_blocks(float *values, size_t width)
{
	float scratch[ROTATION_BLOCK];

	for (size_t first = 0; first < width; first += block_size(width))
		cpu_hadamard(values + first, scratch, block_size(width));
}

/* The same two steps in the other order undo it. */
static void rotate(float *values, size_t width)
{
	flip_signs(values, width);
	mix_blocks(values, width);
}

/* Returns the step with which the levels' products with other vectors are right on average. */
static float round_to_levels(uint8_t *codes, const float *values, size_t width)
{
	float squares = cpu_dot(values, values, width), products = 0;
	float gain = 1 / (LEVEL_STEP * sqrtf(squares / (float)width) + 1e-20f);
	size_t quarter = width / 4;

	memset(codes, 0, quarter);
	for (size_t i = 0; i < width; i++) {
		float level = fminf(fmaxf(floorf(values[i] * gain) + 2, 0), 3);

		codes[i % quarter] |= (int)level << i / quarter * 2;
		products += (level - MIDDLE_LEVEL) * values[i];
	}
	return products > 0 ? squares / products : 0;
}

void regions_encode(half *records, float *features, size_t count, size_t width)
{
	float whole_length = cpu_length(features, width), *region = features + width;

	for (size_t i = 0; i < count; i++, region += width, records += regions_size(1, width)) {
		float length = cpu_length(region, width);
		float along = cpu_dot(region, features, width) / whole_length;

		cpu_add_scaled(region, features, -along / whole_length, width);
		rotate(region, width);
		records[0] = reference_to_half(along / length);
		records[1] = reference_to_half(
			round_to_levels((uint8_t *)(records + 2), region, width) / length);
	}
}

void regions_decode(float *directions, struct regions regions, const float *features, size_t width)
{
	size_t each = regions_size(1, width), quarter = width / 4;
	float whole_length = cpu_length(features, width);

	for (size_t at = 0; at + each <= regions.size; at += each, directions += width) {
		const half *record = regions.records + at;
		const uint8_t *codes = (const uint8_t *)(record + 2);
		float step = reference_from_half(record[1]);

		for (size_t part = 0; part < 4; part++) {
#pragma omp simd
			for (size_t i = 0; i < quarter; i++)
				directions[part * quarter + i] =
					step * ((float)(codes[i] >> 2 * part & 3) - MIDDLE_LEVEL);
		}
		mix_blocks(directions, width);
		flip_signs(directions, width);
		cpu_add_scaled(directions, features, reference_from_half(record[0]) / whole_length,
			       width);
	}
}

void region_probe_set(struct region_probe *probe, const float *vector, size_t width)
{
	memcpy(probe->rotated, vector, width * sizeof(*vector));
	rotate(probe->rotated, width);
	probe->sum = 0;
	for (size_t i = 0; i < width; i++)
		probe->sum += probe->rotated[i];
}

float regions_best_product(struct regions regions, const struct region_probe *probe, size_t width,
			   float whole)
{
	size_t each = regions_size(1, width);
	float best = -INFINITY;

	for (size_t at = 0; at + each <= regions.size; at += each) {
		const half *record = regions.records + at;
		float rest =
			cpu_dot_two_bits(probe->rotated, (const uint8_t *)(record + 2), width) -
			MIDDLE_LEVEL * probe->sum;
		float product = reference_from_half(record[0]) * whole +
			reference_from_half(record[1]) * rest;

		best = product > best ? product : best;
	}
	return isfinite(best) ? best : whole;
}
