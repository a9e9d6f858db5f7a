// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include "engine/engine.h"
#include "engine/calibrate/calibrate.h"
#include "engine/plan/plan.h"
#include "kernels/cpu/int8.h"
#include "kernels/cpu/vector.h"
#include "kernels/reference/layers.h"
#include "kernels/reference/int8.h"
#include "tests/support/layers.h"

#define ROUNDS 150
#define PHOTOS ((size_t)12)

static uint8_t *make_bytes(size_t count, int least, int most)
{
	uint8_t *bytes;

	require(!posix_memalign((void **)&bytes, 64, MAX(count, 1)));
	for (size_t i = 0; i < count; i++)
		bytes[i] = between(least, most);
	return bytes;
}

static void *make_activations(struct shape shape, bool coded)
{
	if (coded)
		return make_bytes(shape_size(shape), 0, INT8_CODE_LIMIT);
	return (void *)make_values(shape_size(shape), 3);
}

static void run_filter(const struct int8_kernels *kernels, struct int8_filter filter, void *out,
		       const void *in, const int8_t *weights)
{
	size_t depth = (size_t)filter.window.height * filter.window.width * filter.in.channels;
	int8_t *packed = (int8_t *)make_bytes(kernels->packed_size(&filter), 0, 0);
	void *scratch = make_bytes(kernels->scratch_size(&filter), 0, UINT8_MAX);

	for (int c = 0; c < filter.out.channels; c++)
		kernels->pack(&filter, packed, weights + c * depth, c);
	filter.weights = packed;
	kernels->run(&filter, out, in, scratch);
	free(packed);
	free(scratch);
}

static struct int8_filter make_filter(bool deep)
{
	struct window window = { .height = between(1, 4),
				 .width = between(1, 4),
				 .stride = between(1, 3) };
	struct int8_filter filter = { .coded_in = random_below(2),
				      .coded_out = random_below(2),
				      .activation = random_below(3) };

	window.pad_y = random_below(window.height + 1);
	window.pad_x = random_below(window.width + 1);
	filter.window = window = random_below(3) ?
		window :
		(struct window){ .height = 1, .width = 1, .stride = between(1, 2) };
	filter.in = (struct shape){ .height = window.height + random_below(18),
				    .width = window.width + random_below(18),
				    .channels = deep ? 16 * between(1, 16) : between(1, 20) };
	filter.out = (struct shape){
		.height = (filter.in.height + 2 * window.pad_y - window.height) / window.stride + 1,
		.width = (filter.in.width + 2 * window.pad_x - window.width) / window.stride + 1,
		.channels = INT8_CHANNELS * between(1, 9)
	};
	return filter;
}

static struct int8_scaling make_coding(float *room, size_t channels)
{
	size_t period = int8_period(channels);

	for (size_t i = 0; i < period; i++) {
		room[i] = i < channels ? (float)between(20, 90) : room[i - channels];
		room[period + i] =
			i < channels ? (float)between(0, 200) : room[period + i - channels];
	}
	return (struct int8_scaling){ .gain = room, .zero = room + period };
}

/* They are equal, but that the GELUs differ in their last digits. */
static void assert_same(const struct int8_filter *filter, const void *got, const void *expected)
{
	bool exact = filter->activation != INT8_GELU;

	for (size_t i = 0; i < shape_size(filter->out); i++) {
		float a = filter->coded_out ? (float)((const uint8_t *)got)[i] :
					      ((const float *)got)[i];
		float b = filter->coded_out ? (float)((const uint8_t *)expected)[i] :
					      ((const float *)expected)[i];

		if (!(fabsf(a - b) <= (exact ? 0 : filter->coded_out ? 1 : 1e-4f)))
			fail_msg("value %zu is %g, not %g", i, a, b);
	}
}

static void check_filter(const struct int8_kernels *kernels, struct int8_filter filter)
{
	size_t outputs = filter.out.channels,
	       depth = (size_t)filter.window.height * filter.window.width * filter.in.channels;
	size_t size = shape_size(filter.out) * (filter.coded_out ? 1 : sizeof(float));
	int8_t *weights =
		(int8_t *)make_bytes(depth * outputs, -INT8_WEIGHT_LIMIT, INT8_WEIGHT_LIMIT);
	float *scale =
		make_values(outputs,
			    (filter.coded_out && filter.activation != INT8_GELU ? 0.05f : 0.001f) /
				    sqrtf((float)depth));
	float *tables = make_values(4 * outputs + 2 * int8_period(filter.in.channels), 1);
	void *in = make_activations(filter.in, filter.coded_in),
	     *got = make_activations(filter.out, filter.coded_out);
	void *expected = memcpy(make_bytes(size, 0, 0), got, size),
	     *padding = make_bytes(filter.in.channels, 0, INT8_CODE_LIMIT);
	void *all[] = { weights, scale, tables, in, got, expected, padding };

	filter.padding = padding;
	filter.scale = scale;
	filter.bias = tables;
	filter.old_scale =
		filter.activation != INT8_GELU && random_below(2) ? tables + outputs : NULL;
	filter.gelu_coding = make_coding(tables + 2 * outputs, outputs);
	filter.in_coding = make_coding(tables + 4 * outputs, filter.in.channels);
	run_filter(&reference_int8, filter, expected, in, weights);
	run_filter(kernels, filter, got, in, weights);
	assert_same(&filter, got, expected);
	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		free(all[i]);
}

static void filters_match_the_reference(void **state)
{
	const struct int8_kernels *sets[] = { int8_avx2(), int8_avx512(), int8_vnni() };

	srand48(1);
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
		for (int round = 0; sets[i] && round < ROUNDS; round++)
			check_filter(sets[i], make_filter(round % 8 == 0));
}

static void the_largest_products_do_not_saturate(void **state)
{
	const struct int8_kernels *sets[] = { int8_avx2(), int8_avx512(), int8_vnni(),
					      &reference_int8 };
	enum {
		DEPTH = 1024
	};
	float scale[INT8_CHANNELS], bias[INT8_CHANNELS] = { 0 }, out[INT8_CHANNELS];
	struct int8_filter filter = { .in = { .height = 1, .width = 1, .channels = DEPTH },
				      .out = { .height = 1, .width = 1, .channels = INT8_CHANNELS },
				      .window = { .height = 1, .width = 1, .stride = 1 },
				      .coded_in = true,
				      .scale = scale,
				      .bias = bias };
	int8_t weights[INT8_CHANNELS][DEPTH];
	uint8_t in[DEPTH];

	memset(in, INT8_CODE_LIMIT, sizeof(in));
	for (int c = 0; c < INT8_CHANNELS; c++) {
		memset(weights[c], c % 2 ? INT8_WEIGHT_LIMIT : -INT8_WEIGHT_LIMIT, DEPTH);
		scale[c] = c % 2 ? 1 : -1;
	}
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
		if (!sets[i])
			continue;
		run_filter(sets[i], filter, out, in, (int8_t *)weights);
		for (int c = 0; c < INT8_CHANNELS; c++)
			assert_int_equal(out[c], DEPTH * INT8_CODE_LIMIT * INT8_WEIGHT_LIMIT);
	}
}

static void rounded_weights_stay_within_the_limit(void **state)
{
	srand48(3);
	for (int round = 0; round < ROUNDS; round++) {
		size_t taps = between(1, 9), count = taps * between(1, 40);
		float *weights = make_values(count, round % 10 ? 5 : 0),
		      *errors = make_values(count, 0), *steps = make_values(count, 0), unit;
		int8_t *rounded = (int8_t *)make_bytes(count, 0, 0);

		for (size_t i = 0; i < count; i++) {
			errors[i] = weights[i];
			steps[i] = 2;
		}
		unit = int8_round(rounded, errors, steps, count, taps);
		for (size_t i = 0; i < count; i++) {
			assert_in_range(abs(rounded[i]), 0, INT8_WEIGHT_LIMIT);
			assert_true(fabsf(errors[i]) <= 1.001f * unit);
			assert_true(fabsf((float)rounded[i] * unit + errors[i] - 2 * weights[i]) <
				    1e-5f);
		}
		free(weights);
		free(errors);
		free(steps);
		free(rounded);
	}
}

struct fixture {
	struct graph graph;
	struct int8_sample sample;
	struct int8_calibration calibration;
	struct bytes packed;
	size_t input_size, width;
};

static void calibrate(struct fixture *fixture, int threads)
{
	struct block_range range = graph_backbone(&fixture->graph);

	fixture->input_size = shape_size(graph_input_shape(&fixture->graph, range));
	fixture->width = shape_size(graph_output_shape(&fixture->graph, range));
	fixture->sample =
		(struct int8_sample){ .inputs = make_values(2 * PHOTOS * fixture->input_size, 1),
				      .observed = PHOTOS,
				      .first_compared = PHOTOS,
				      .compared = PHOTOS,
				      .exact = make_values(PHOTOS * fixture->width, 0),
				      .quantised = make_values(PHOTOS * fixture->width, 0) };
	ok(int8_calibrate(&fixture->calibration, &fixture->graph, &fixture->sample,
			  &(struct thread_pool){ .threads = threads }, &err));
	int8_calibration_pack(&fixture->packed, &fixture->calibration);
}

static void release_fixture(struct fixture *fixture)
{
	int8_calibration_release(&fixture->calibration);
	bytes_release(&fixture->packed);
	free((void *)fixture->sample.inputs);
	free(fixture->sample.exact);
	free(fixture->sample.quantised);
	graph_release(&fixture->graph);
}

static void a_stored_calibration_gives_the_features_that_were_measured(void **state)
{
	const char *const limits[] = { "all", "avx2", "sse4.1" };
	struct fixture fixture = { 0 }, again = { 0 };
	struct int8_calibration stored;
	float features[16];

	make_network(&fixture.graph);
	calibrate(&fixture, 1);
	make_network(&again.graph);
	calibrate(&again, 3);
	assert_int_equal(fixture.packed.size, again.packed.size);
	assert_memory_equal(fixture.packed.data, again.packed.data, fixture.packed.size);
	assert_int_equal(fixture.calibration.agreement.int8_filters,
			 fixture.calibration.agreement.filters);
	assert_true(fixture.calibration.agreement.cosine > 0.995);

	ok(int8_calibration_unpack(&stored, &fixture.graph, bytes_slice(&fixture.packed), &err));
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		struct engine *engine;
		struct runner *runner;

		setenv("NDPIPE_CPU_ISA", limits[i], 1);
		ok(engine_create_int8(&engine, &stored, graph_backbone(&fixture.graph), false,
				      &err));
		assert_non_null(
			engine_plan(engine)->steps[1].int8.out); /* the pool never sees floats */
		ok(runner_create(&runner, engine, &err));
		ok(runner_run(runner, features, fixture.sample.inputs + PHOTOS * fixture.input_size,
			      1, &err));
		if (!i)
			assert_memory_equal(features, fixture.sample.quantised, sizeof(features));
		assert_true(cpu_dot(features, fixture.sample.exact, 16) >
			    0.99 * cpu_length(features, 16) * cpu_length(fixture.sample.exact, 16));
		runner_destroy(runner);
		engine_destroy(engine);
	}
	unsetenv("NDPIPE_CPU_ISA");
	int8_calibration_release(&stored);
	release_fixture(&again);
	release_fixture(&fixture);
}

/* Each output is the difference of two inputs that are large and nearly equal. */
static void a_sensitive_filter_stays_in_fp32(void **state)
{
	struct fixture fixture = { 0 };
	struct builder builder;
	float *twins, *difference;
	struct tensor first, second;
	int x, fragile;

	srand48(4);
	builder_start(&builder, &fixture.graph,
		      (struct shape){ .height = 6, .width = 6, .channels = 3 }, &err);
	builder_block(&builder, "all");
	x = add_filter(&builder, 0, 16, 3, 1);
	first = builder_own(&builder, (size_t)32 * 16, &twins);
	second = builder_own(&builder, (size_t)16 * 32, &difference);
	for (int c = 0; c < 16; c++) {
		twins[c * 16 + c] = twins[(16 + c) * 16 + c] = 1;
		twins[c * 16 + (c + 1) % 16] = 0.004f;
		difference[c * 32 + c] = 250;
		difference[c * 32 + 16 + c] = -250;
	}
	first.rank = second.rank = 2;
	first.dims[0] = second.dims[1] = 32;
	first.dims[1] = second.dims[0] = 16;
	x = builder_linear(&builder, x, first, (struct tensor){ 0 });
	fragile = builder_linear(&builder, x, second, (struct tensor){ 0 });
	x = add_filter(&builder, fragile, 16, 3, 1);
	ok(builder.status);

	calibrate(&fixture, 2);
	assert_false(fixture.calibration.nodes[fragile].quantised);
	assert_true(fixture.calibration.nodes[1].quantised &&
		    fixture.calibration.nodes[x].quantised);
	assert_true(fixture.calibration.agreement.cosine >= INT8_LEAST_COSINE);
	release_fixture(&fixture);
}

RUN_TESTS(cmocka_unit_test(filters_match_the_reference),
	  cmocka_unit_test(the_largest_products_do_not_saturate),
	  cmocka_unit_test(rounded_weights_stay_within_the_limit),
	  cmocka_unit_test(a_stored_calibration_gives_the_features_that_were_measured),
	  cmocka_unit_test(a_sensitive_filter_stays_in_fp32))
