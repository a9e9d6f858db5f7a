// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include <float.h>
#include <math.h>

#include "head/delta.h"

#define COUNT ((size_t)20000)

static float values[COUNT], base[COUNT], unpacked[COUNT];

static float random_normal(void)
{
	return (float)(sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));
}

static void fill_with_any_floats(float *out)
{
	for (size_t i = 0; i < COUNT; i++)
		do
			memcpy(&out[i], &(uint32_t){ mrand48() }, sizeof(float));
		while (!isfinite(out[i]));
}

/* Returns the bits a value. */
static double travel(const float *from, size_t count)
{
	struct bytes bytes = { 0 };
	struct slice in;
	size_t size;

	ok(delta_pack(&bytes, values, from, count, &err));
	size = bytes.size;
	bytes_add(&bytes, "next", 4);
	in = bytes_slice(&bytes);
	memcpy(unpacked, base, sizeof(base));
	ok(delta_unpack(&in, unpacked, from ? unpacked : NULL, count, &err));
	assert_int_equal(in.size, 4);
	assert_memory_equal(values, unpacked, count * sizeof(float));
	bytes_release(&bytes);
	return 8 * (double)size / COUNT;
}

static void rounded_weights_are_close_and_small_at_any_scale(void **state)
{
	srand48(1);
	for (int exponent = -130; exponent < 125; exponent += 17) {
		double error = 0, length = 0, alone;

		for (size_t i = 0; i < COUNT; i++)
			values[i] = base[i] = ldexpf(random_normal(), exponent);
		delta_round(values, COUNT, WEIGHT_PRECISION);
		for (size_t i = 0; i < COUNT; i++) {
			error += pow((double)values[i] - base[i], 2);
			length += pow(base[i], 2);
			base[i] = 0.8f * (base[i] + ldexpf(random_normal(), exponent - 4));
		}
		assert_true(sqrt(error / length) < 0.3 * WEIGHT_PRECISION);
		alone = travel(NULL, COUNT);
		assert_true(alone < 12.3);
		assert_true(travel(base, COUNT) < alone - 3.5);
		fill_with_any_floats(base);
		assert_true(travel(base, COUNT) < alone + 0.5);
	}
}

static void any_finite_floats_travel_exactly(void **state)
{
	const float odd[] = { 0, -0.0f, FLT_MAX, -FLT_MAX, FLT_MIN, -FLT_TRUE_MIN, 1, 0x1p30f };

	srand48(2);
	fill_with_any_floats(values);
	fill_with_any_floats(base);
	assert_true(travel(NULL, COUNT) < 32.01 && travel(base, COUNT) < 32.01);
	memcpy(base, values, sizeof(base));
	assert_true(travel(base, COUNT) < 0.01);
	for (int round = 0; round < 2000; round++) {
		size_t count = random_below(4);

		for (size_t i = 0; i < count; i++) {
			values[i] = odd[random_below(ARRAY_SIZE(odd))];
			base[i] = odd[random_below(ARRAY_SIZE(odd))];
		}
		if (round % 2)
			delta_round(values, count, round % 4 == 1 ? 0.5 : 1e-9);
		travel(NULL, count);
		travel(base, count);
	}
}

static void damaged_weights_are_refused(void **state)
{
	struct bytes bytes = { 0 };
	struct slice in;

	srand48(3);
	for (size_t i = 0; i < 300; i++)
		values[i] = base[i] = (float)random_below(4);
	ok(delta_pack(&bytes, values, NULL, 300, &err));
	for (size_t size = 0; size < bytes.size; size++)
		assert_int_equal(delta_unpack(&(struct slice){ .data = bytes.data, .size = size },
					      unpacked, NULL, 300, &err),
				 ERROR_MALFORMED);
	for (size_t count = 299; count <= 301; count += 2) {
		in = bytes_slice(&bytes);
		assert_int_equal(delta_unpack(&in, unpacked, NULL, count, &err), ERROR_MALFORMED);
	}

	bytes.size = 0;
	ok(delta_pack(&bytes, values, base, 300, &err));
	in = bytes_slice(&bytes);
	assert_int_equal(delta_unpack(&in, unpacked, NULL, 300, &err), ERROR_MALFORMED);

	/* Three steps of 2^127. */
	bytes.size = 0;
	ok(delta_pack(&bytes, values, NULL, 300, &err));
	bytes.data[0] = 127;
	in = bytes_slice(&bytes);
	assert_int_equal(delta_unpack(&in, unpacked, NULL, 300, &err), ERROR_MALFORMED);
	bytes_release(&bytes);
}

/* Returns the packed size, or an error. */
static int travel_halves(const half *features, size_t count)
{
	static half back[COUNT];
	struct bytes bytes = { 0 };
	struct slice in;
	int ret;

	ok(halves_pack(&bytes, features, count, &err));
	in = bytes_slice(&bytes);
	ret = halves_unpack(&in, back, count, &err);
	if (!ret) {
		assert_int_equal(in.size, 0);
		assert_memory_equal(back, features, count * sizeof(half));
		ret = (int)bytes.size;
	}
	bytes_release(&bytes);
	return ret;
}

static void features_travel_exactly_unless_they_are_no_numbers(void **state)
{
	static half features[COUNT];

	srand48(4);
	for (size_t i = 0; i < COUNT; i++)
		features[i] = random_below(0x7c00) | random_below(2) << 15;
	for (size_t count = 0; count < COUNT; count = 2 * count + 1)
		assert_in_range(travel_halves(features, count), 1, 2 * count + 3);
	for (size_t i = 0; i < COUNT; i++)
		features[i] = random_below(2) ? 0 : 0x3000 + random_below(0x1000);
	assert_in_range(travel_halves(features, COUNT), 1, COUNT * 15 / 16);
	features[77] = HALF_NAN;
	assert_int_equal(travel_halves(features, COUNT), ERROR_MALFORMED);
	features[77] = 0xfc00;
	assert_int_equal(travel_halves(features, COUNT), ERROR_MALFORMED);
}

RUN_TESTS(cmocka_unit_test(rounded_weights_are_close_and_small_at_any_scale),
	  cmocka_unit_test(any_finite_floats_travel_exactly),
	  cmocka_unit_test(damaged_weights_are_refused),
	  cmocka_unit_test(features_travel_exactly_unless_they_are_no_numbers))
