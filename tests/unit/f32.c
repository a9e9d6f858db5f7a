// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include <math.h>

#include "engine/plan/needed_outputs.h"
#include "engine/selftest.h"
#include "kernels/cpu/f32.h"
#include "kernels/reference/layers.h"
#include "tests/support/layers.h"

#define ROUNDS 40

static void assert_close(const float *got, const float *expected, size_t count, float tolerance)
{
	for (size_t i = 0; i < count; i++)
		if (!(fabsf(got[i] - expected[i]) <= tolerance))
			fail_msg("value %zu of %zu is %g, not %g", i, count, got[i], expected[i]);
}

static void check_filter(const struct f32_method *method, struct f32_filter filter, float tolerance)
{
	size_t depth = (size_t)filter.window.height * filter.window.width * filter.in.channels;
	size_t count = shape_size(filter.out);
	float *weights = make_values(depth * filter.out.channels, 2 / sqrtf((float)depth));
	float *in = make_values(shape_size(filter.in), 1),
	      *bias = make_values(filter.out.channels, 1);
	float *got = make_values(count, 1), *expected = make_values(count, 0);
	float *packed = make_values(method->packed_size(&filter), 0);
	float *scratch = make_values(method->scratch_size(&filter), NAN);
	float *all[] = { weights, in, bias, got, expected, packed, scratch };

	for (size_t i = 0, zeros = random_below(11);
	     filter.skips_zeros && i < shape_size(filter.in); i++)
		in[i] = (size_t)random_below(10) < zeros ? 0 : in[i];
	reference_convolution(expected, filter.out, in, filter.in, weights, bias, filter.window, 1);
	if (filter.accumulates)
		reference_add(expected, expected, got, count);
	if (filter.activation == F32_RELU)
		reference_relu(expected, expected, count);
	if (filter.activation == F32_GELU)
		reference_gelu(expected, expected, count);
	if (filter.pooled.width) {
		reference_pool(got, filter.pooled, expected, filter.out, filter.pool, false);
		count = shape_size(filter.pooled);
		for (size_t i = 0; i < count; i++) {
			expected[i] = got[i];
			got[i] = INFINITY;
		}
	}

	method->pack(&filter, packed, weights);
	filter.weights = packed;
	filter.bias = bias;
	method->run(&filter, got, in, scratch);
	assert_close(got, expected, count, tolerance);
	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		free(all[i]);
}

static struct f32_filter make_filter(struct window window, int side, int inputs, int activations)
{
	struct f32_filter filter = { .window = window };

	filter.in.height = between(window.height, window.height + side);
	filter.in.width = between(window.width, window.width + side);
	filter.in.channels = inputs;
	filter.out.height =
		(filter.in.height + 2 * window.pad_y - window.height) / window.stride + 1;
	filter.out.width = (filter.in.width + 2 * window.pad_x - window.width) / window.stride + 1;
	filter.out.channels = F32_CHANNELS * between(1, 9);
	filter.accumulates = random_below(2);
	filter.activation = random_below(activations);
	return filter;
}

static void check_products(const struct f32_kernels *kernels)
{
	const struct f32_method *method = &kernels->methods[F32_PRODUCT];
	const struct window point = { .height = 1, .width = 1, .stride = 1 },
			    square = { 3, 3, 2, 1, 1 };

	for (int round = 0; round < ROUNDS; round++) {
		struct window window = { .height = between(1, 7),
					 .width = between(1, 7),
					 .stride = between(1, 3) };

		window.pad_y = random_below(window.height + 1);
		window.pad_x = random_below(window.width + 1);
		check_filter(method, make_filter(window, 12, between(1, 9), 3), 1e-5f);
		check_filter(method, make_filter(point, 12, between(1, 70), 3), 1e-5f);
	}
	/* Deep enough for several slices. */
	for (int round = 0; round < ROUNDS / 8; round++) {
		check_filter(method, make_filter(point, 24, between(900, 1500), 3), 1e-5f);
		check_filter(method, make_filter(square, 8, between(100, 300), 3), 1e-5f);
	}
}

static void check_sparse_products(const struct f32_kernels *kernels)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct window window = round % 3 ?
			(struct window){ .height = 1, .width = 1, .stride = between(1, 2) } :
			(struct window){ .height = 3,
					 .width = 3,
					 .stride = between(1, 2),
					 .pad_y = 1,
					 .pad_x = 1 };
		struct f32_filter filter =
			make_filter(window, 8, 8 * between(1, window.width > 1 ? 20 : 150), 2);

		filter.out.channels = 64 * between(1, 4);
		filter.skips_zeros = true;
		check_filter(&kernels->methods[F32_PRODUCT], filter, 1e-5f);
	}
}

static void check_strassen(const struct f32_kernels *kernels)
{
	for (int round = 0; round < ROUNDS / 2; round++) {
		struct f32_filter filter =
			make_filter((struct window){ .height = 1, .width = 1, .stride = 1 }, 6,
				    STRASSEN_CHANNELS * between(1, 14), 3);

		filter.out.channels = STRASSEN_CHANNELS * between(1, 2);
		check_filter(&kernels->methods[F32_STRASSEN], filter, 2e-5f);
	}
}

static void check_stems(const struct f32_kernels *kernels)
{
	for (int round = 0; round < 2 * ROUNDS; round++) {
		struct window window = { .height = between(1, 7),
					 .width = between(1, 7),
					 .stride = between(1, 3) };
		struct window pool = { .height = between(2, 3),
				       .width = between(2, 3),
				       .stride = between(1, 3),
				       .pad_y = random_below(2),
				       .pad_x = random_below(2) };
		struct f32_filter filter;

		window.pad_y = random_below(window.height + 1);
		window.pad_x = random_below(window.width + 1);
		filter = make_filter(window, 16, between(1, STEM_CHANNELS), 3);
		if (round % 2) {
			filter.accumulates = false;
			filter.pool = pool;
			filter.pooled =
				(struct shape){ .height = (filter.out.height - 1) / pool.stride + 1,
						.width = (filter.out.width - 1) / pool.stride + 1,
						.channels = filter.out.channels };
		}
		check_filter(&kernels->methods[F32_STEM], filter, 1e-5f);
	}
}

static void check_winograd(const struct f32_kernels *kernels)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct window window = { .height = 3,
					 .width = 3,
					 .stride = 1,
					 .pad_y = random_below(3),
					 .pad_x = random_below(3) };
		int side = round % 4 ? 9 : 30,
		    inputs = F32_CHANNELS * between(1, round % 4 ? 7 : 2);
		struct f32_filter filter = make_filter(window, side, inputs, 2);

		check_filter(&kernels->methods[F32_WINOGRAD], filter, 1e-4f);
		check_filter(&kernels->methods[F32_SMALL_WINOGRAD], filter, 1e-4f);
	}
}

static void check_attention(const struct f32_kernels *kernels)
{
	for (int round = 0; round < ROUNDS; round++) {
		int heads = between(1, 3), tokens = between(1, 140), wanted = between(1, tokens);
		struct shape shape = { .height = 1,
				       .width = tokens,
				       .channels = heads * F32_CHANNELS * between(1, 5) };
		size_t count = shape_size(shape);
		float *in = make_values(3 * count, round % 2 ? 1 : 6),
		      *out = make_values(2 * count, 0);
		float *scratch = make_values(kernels->attention_scratch_size(shape, heads), NAN);

		kernels->attention(out, in, in + count, in + 2 * count, shape, heads, wanted,
				   scratch);
		reference_attention(out + count, in, in + count, in + 2 * count, shape, heads,
				    scratch);
		assert_close(out, out + count, (size_t)wanted * shape.channels,
			     round % 2 ? 1e-6f : 2e-4f);
		free(scratch);
		free(out);
		free(in);
	}
}

static void on_each_instruction_set(void (*check)(const struct f32_kernels *kernels))
{
	srand48(1);
	if (f32_avx2())
		check(f32_avx2());
	if (f32_avx512())
		check(f32_avx512());
}

static void products_match_the_reference(void **state)
{
	on_each_instruction_set(check_products);
}

static void sparse_products_match_the_reference(void **state)
{
	on_each_instruction_set(check_sparse_products);
}

static void strassen_matches_the_reference(void **state)
{
	on_each_instruction_set(check_strassen);
}

static void stems_match_the_reference(void **state)
{
	on_each_instruction_set(check_stems);
}

static void winograd_matches_the_reference(void **state)
{
	on_each_instruction_set(check_winograd);
}

static void attention_matches_the_reference(void **state)
{
	on_each_instruction_set(check_attention);
}

static void the_engine_matches_the_reference_under_each_limit(void **state)
{
	const char *const limits[] = { "all", "avx2", "sse4.1" };
	struct graph graph;
	struct block_range whole = make_network(&graph);

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		setenv("NDPIPE_CPU_ISA", limits[i], 1);
		for (int end = 1; end <= whole.end; end++)
			ok(engine_compare(ENGINE_CPU, &graph,
					  (struct block_range){ .first = 0, .end = end }, &err));
	}
	setenv("NDPIPE_CPU_ISA", "mmx", 1);
	assert_int_equal(engine_compare(ENGINE_CPU, &graph, whole, &err), -EINVAL);
	assert_non_null(strstr(err.message, "NDPIPE_CPU_ISA"));
	unsetenv("NDPIPE_CPU_ISA");
	graph_release(&graph);
}

static int count_first_only(const struct graph *graph, struct block_range range)
{
	struct plan plan;
	int count = 0;

	ok(plan_make(&plan, graph, range, true, &err));
	ok(plan_mark_needed_outputs(&plan, graph, range, &err));
	assert_ptr_equal(plan.steps[0].pool, &plan.steps[1]);
	for (int i = 0; i < plan.step_count; i++)
		count += plan.steps[i].first_only;
	plan_release(&plan);
	return count;
}

static void only_what_is_read_is_computed(void **state)
{
	struct graph graph;
	struct block_range range = make_network(&graph);

	/* The queries, the attention and the two layers after it, but no keys or values. */
	assert_int_equal(count_first_only(&graph, range), 4);
	range.end--;
	assert_int_equal(count_first_only(&graph, range), 0);
	graph_release(&graph);
}

RUN_TESTS(cmocka_unit_test(products_match_the_reference),
	  cmocka_unit_test(sparse_products_match_the_reference),
	  cmocka_unit_test(strassen_matches_the_reference),
	  cmocka_unit_test(stems_match_the_reference),
	  cmocka_unit_test(winograd_matches_the_reference),
	  cmocka_unit_test(attention_matches_the_reference),
	  cmocka_unit_test(the_engine_matches_the_reference_under_each_limit),
	  cmocka_unit_test(only_what_is_read_is_computed))
