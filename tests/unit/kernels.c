// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include "head/head.h"
#include "kernels/cpu/backward.h"
#include "kernels/cpu/vector.h"
#include "kernels/reference/half.h"
#include "kernels/reference/layers.h"

#define LONGEST 300

static void fill(float *values, size_t count, float reach)
{
	for (size_t i = 0; i < count; i++)
		values[i] = reach * (float)(2 * drand48() - 1);
}

static void assert_close(const float *got, const float *expected, size_t count, float tolerance)
{
	for (size_t i = 0; i < count; i++)
		assert_true(fabsf(got[i] - expected[i]) <= tolerance);
}

static void softmax_matches_the_reference(void **state)
{
	float got[LONGEST], expected[LONGEST];

	srand48(1);
	for (size_t count = 1; count <= LONGEST; count++) {
		fill(got, count, count % 2 ? 3 : 500);
		memcpy(expected, got, count * sizeof(*got));
		cpu_softmax(got, count);
		reference_softmax(expected, count);
		assert_close(got, expected, count, 1e-6f);
	}
}

static void layer_norm_matches_the_reference(void **state)
{
	float in[LONGEST], got[LONGEST], expected[LONGEST], scale[LONGEST], bias[LONGEST];

	srand48(2);
	for (int channels = 1; channels <= LONGEST / 3; channels++) {
		struct shape shape = { .height = 1, .width = 3, .channels = channels };

		fill(in, LONGEST, 10);
		fill(scale, LONGEST, 2);
		fill(bias, LONGEST, 2);
		cpu_layer_norm(got, in, shape, scale, bias, 1e-6f);
		reference_layer_norm(expected, in, shape, scale, bias, 1e-6f);
		assert_close(got, expected, shape_size(shape), 1e-5f);
	}
}

static void tanh_gelu_and_its_slope_match_the_reference(void **state)
{
	const float step = 0x1p-6f, far[] = { -1e12f, -100, 100, 1e12f };
	float got[ARRAY_SIZE(far)];

	for (int i = -1000; i <= 1000; i++) {
		float in[3] = { (float)(i - 1) * step, (float)i * step, (float)(i + 1) * step };
		float expected[3], slope = 1;

		cpu_curve(got, in, 3, CURVE_TANH_GELU);
		reference_curve(expected, in, 3, CURVE_TANH_GELU);
		assert_close(got, expected, 3, 2e-6f);
		cpu_curve_backward(&slope, &(float){ 2 }, &in[1], 1, CURVE_TANH_GELU);
		assert_true(fabsf(slope - 1 - (expected[2] - expected[0]) / step) < 3e-4f);
	}
	cpu_curve(got, far, ARRAY_SIZE(far), CURVE_TANH_GELU);
	assert_close(got, (float[]){ 0, 0, 100, 1e12f }, ARRAY_SIZE(far), 1e-6f);
}

static void products_with_two_bits_match_a_plain_sum(void **state)
{
	uint8_t codes[LONGEST / 4];
	float values[LONGEST];

	srand48(3);
	for (size_t count = 4; count <= LONGEST; count += 4) {
		double expected = 0;

		fill(values, count, 1);
		memset(codes, 0, sizeof(codes));
		for (size_t i = 0; i < count; i++) {
			int number = random_below(4);

			codes[i % (count / 4)] |= number << i / (count / 4) * 2;
			expected += (double)values[i] * number;
		}
		assert_true(fabs(cpu_dot_two_bits(values, codes, count) - expected) < 1e-4);
	}
}

static void hadamard_matches_its_matrix(void **state)
{
	float got[LONGEST], expected[LONGEST], scratch[LONGEST];

	srand48(4);
	for (unsigned int count = 1; count <= LONGEST; count *= 2) {
		fill(got, count, 1);
		for (unsigned int row = 0; row < count; row++) {
			expected[row] = 0;
			for (unsigned int i = 0; i < count; i++)
				expected[row] += __builtin_parity(row & i) ? -got[i] : got[i];
		}
		cpu_hadamard(got, scratch, count);
		assert_close(got, expected, count, 1e-4f);
	}
}

static void every_half_survives_a_round_trip(void **state)
{
	static half all[65536];
	static float f32[65536];

	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		all[i] = i;
	cpu_from_half(f32, all, ARRAY_SIZE(all));
	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		assert_int_equal(cpu_all_finite(&f32[i], 1), (i >> 10 & 31) != 31);
		if (!isfinite(f32[i]))
			continue;
		assert_true(f32[i] == reference_from_half(i));
		assert_int_equal(reference_to_half(f32[i]), i);
	}
}

static void halves_round_to_even_and_saturate(void **state)
{
	const float values[] = {
		1 + 0x1p-11f, 1 + 0x3p-11f, 2 - 0x1p-12f, 0x1p-25f, 0x3p-25f, -1e9f
	};
	const half expected[] = { 0x3c00, 0x3c02, 0x4000, 0, 2, 0xfbff };
	half got[ARRAY_SIZE(values)];

	cpu_to_half(got, values, ARRAY_SIZE(values));
	assert_memory_equal(got, expected, sizeof(got));
}

static void ranking_keeps_the_best_in_order(void **state)
{
	const float scores[] = { 0.1f, 0.4f, 0.1f, 0.3f, 0.05f };
	struct label labels[8];

	assert_int_equal(head_rank(labels, 3, scores, 5), 3);
	assert_true(labels[0].index == 1 && labels[1].index == 3 && labels[2].index == 0);
	assert_int_equal(head_rank(labels, 8, scores, 5), 5);
	assert_int_equal(labels[4].index, 4);
}

RUN_TESTS(cmocka_unit_test(softmax_matches_the_reference),
	  cmocka_unit_test(layer_norm_matches_the_reference),
	  cmocka_unit_test(tanh_gelu_and_its_slope_match_the_reference),
	  cmocka_unit_test(products_with_two_bits_match_a_plain_sum),
	  cmocka_unit_test(hadamard_matches_its_matrix),
	  cmocka_unit_test(every_half_survives_a_round_trip),
	  cmocka_unit_test(halves_round_to_even_and_saturate),
	  cmocka_unit_test(ranking_keeps_the_best_in_order))
