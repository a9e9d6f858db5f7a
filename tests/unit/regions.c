// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include <math.h>
#include <xxhash.h>

#include "base/macros.h"
#include "head/regions.h"
#include "kernels/cpu/vector.h"

#define WIDEST 1536
#define COUNT 3

static const size_t widths[] = { 40, 768, 1024, 1152, WIDEST };

/* As in real features, a few values are much larger than the rest. */
static void fill(float *values, size_t count)
{
	for (size_t i = 0; i < count; i++)
		values[i] = (float)(random_below(201) - 100) * (i % 97 ? 1.f : 12.f);
}

static float cosine(const float *a, const float *b, size_t width)
{
	return cpu_dot(a, b, width) / cpu_length(a, width) / cpu_length(b, width);
}

/* Catalogs hold these bytes. If this fails, the code is wrong, and not the hashes. */
static void the_stored_form_of_regions_stays_the_same(void **state)
{
	static const uint64_t hashes[ARRAY_SIZE(widths)] = {
		0xba03549a6140e259, 0x61acce89c911a64e, 0xc5dcf77a09d09ba3,
		0xdfaa4c815b5d399c, 0x562cb9a8d8b4ae1f,
	};
	float features[(1 + COUNT) * WIDEST];
	half records[COUNT * WIDEST];

	assert_int_equal(regions_size(49, 768) * sizeof(half), 9604);
	for (size_t i = 0; i < ARRAY_SIZE(widths); i++) {
		srand48(1);
		fill(features, (1 + COUNT) * widths[i]);
		regions_encode(records, features, COUNT, widths[i]);
		assert_int_equal(
			XXH3_64bits(records, regions_size(COUNT, widths[i]) * sizeof(half)),
			hashes[i]);
	}
}

/* Two bits leave an error of about 0.36 over the root of the width. This allows four times that. */
static void check_best_product(size_t width)
{
	float features[(1 + COUNT) * WIDEST], word[WIDEST], rotated[WIDEST], expected = -1, got;
	struct region_probe probe = { .rotated = rotated };
	half records[COUNT * WIDEST];
	struct regions regions = { .records = records, .size = regions_size(COUNT, width) };

	fill(features, (1 + COUNT) * width);
	fill(word, width);
	for (size_t i = 1; i <= COUNT; i++)
		cpu_add_scaled(features + i * width, features, 0.5f, width);
	cpu_add_scaled(word, features + (1 + random_below(COUNT)) * width, 1, width);
	for (size_t i = 1; i <= COUNT; i++)
		expected = fmaxf(expected, cosine(word, features + i * width, width));
	regions_encode(records, features, COUNT, width);
	region_probe_set(&probe, word, width);
	got = regions_best_product(regions, &probe, width,
				   cpu_dot(word, features, width) / cpu_length(features, width));
	assert_true(fabsf(got / cpu_length(word, width) - expected) < 1.44f / sqrtf((float)width));
}

static void stored_regions_give_nearly_the_exact_products(void **state)
{
	srand48(2);
	for (size_t i = 0; i < 20 * ARRAY_SIZE(widths); i++)
		check_best_product(widths[i % ARRAY_SIZE(widths)]);
}

static void absent_blank_and_damaged_regions_give_finite_products(void **state)
{
	float features[2 * 8] = { 0 }, word[8] = { 1 }, rotated[8];
	struct region_probe probe = { .rotated = rotated };
	half records[3];
	struct regions regions = { .records = records, .size = ARRAY_SIZE(records) };

	region_probe_set(&probe, word, 8);
	assert_true(regions_best_product((struct regions){ 0 }, &probe, 8, 0.25f) == 0.25f);
	regions_encode(records, features, 1, 8);
	assert_true(regions_best_product(regions, &probe, 8, 0.25f) == 0);
	memset(records, 0xff, sizeof(records));
	assert_true(isfinite(regions_best_product(regions, &probe, 8, 0.25f)));
}

RUN_TESTS(cmocka_unit_test(the_stored_form_of_regions_stays_the_same),
	  cmocka_unit_test(stored_regions_give_nearly_the_exact_products),
	  cmocka_unit_test(absent_blank_and_damaged_regions_give_finite_products))
