// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/backward/backprop.h"
#include "engine/engine.h"
#include "engine/selftest.h"
#include "tests/support/layers.h"

#define SLOTS 3

static const struct thread_pool alone = { .threads = 1 };

/* A graph with seeded examples, and the settings that it is trained with. */
struct label_item {
	struct graph graph;
	struct backprop_settings settings;
	size_t in_size, out_size, weight_count; /* the first two for one example */
	float *in, *out_gradient, *weights;
};

/* These lie one after another. */
struct results {
	float *out, *in_gradient, *gradients;
	size_t size;
};

static void label_item_start(struct label_item *label_item, int batch)
{
	struct block_range all = { .first = 0, .end = label_item->graph.block_count };

	label_item->settings = (struct backprop_settings){
		.range = all, .batch = batch, .slots = 1, .input_gradient = true, .pool = &alone
	};
	label_item->in_size = shape_size(graph_input_shape(&label_item->graph, all));
	label_item->out_size = shape_size(graph_output_shape(&label_item->graph, all));
	label_item->weight_count = graph_parameter_count(&label_item->graph, all);
	label_item->in = make_values(batch * label_item->in_size, 1);
	label_item->out_gradient = make_values(batch * label_item->out_size, 1);
	label_item->weights = make_values(label_item->weight_count, 0);
	ok(graph_load_parameters(&label_item->graph, all, label_item->weights, &err));
}

static void label_item_release(struct label_item *label_item)
{
	graph_release(&label_item->graph);
	free(label_item->in);
	free(label_item->out_gradient);
	free(label_item->weights);
}

static void start_every_layer(struct label_item *label_item, uint16_t seed, int batch)
{
	srand48(seed);
	ok(selftest_graph(&label_item->graph, seed, &err));
	label_item_start(label_item, batch);
}

/* Residual blocks that Winograd's method suits. Without @rectifies it is smooth. */
static void start_residual(struct label_item *label_item, struct shape shape, int inner, int blocks,
			   bool rectifies, int batch)
{
	enum operator_kind activation = rectifies ? OP_RELU : OP_GELU;
	struct builder builder;
	int x = 0;

	srand48(1);
	builder_start(&builder, &label_item->graph, shape, &err);
	for (int i = 0; i < blocks; i++) {
		int y;

		builder_block(&builder, "block%d", i);
		y = builder_activation(&builder, activation, add_filter(&builder, x, inner, 3, 1));
		y = add_filter(&builder, y, shape.channels, 3, 1);
		x = builder_activation(&builder, activation, builder_add(&builder, y, x));
	}
	ok(builder.status);
	label_item_start(label_item, batch);
}

static struct results make_results(const struct label_item *label_item)
{
	size_t outputs = label_item->settings.batch * label_item->out_size;
	size_t inputs = label_item->settings.batch * label_item->in_size;
	size_t count = outputs + inputs + label_item->weight_count;
	float *all = calloc(count + 1, sizeof(*all));

	return (struct results){ .out = all,
				 .in_gradient = all + outputs,
				 .gradients = all + outputs + inputs,
				 .size = count * sizeof(*all) };
}

static struct backprop *create(const struct label_item *label_item)
{
	struct backprop *backprop;

	ok(backprop_create(&backprop, &label_item->graph, &label_item->settings, &err));
	ok(backprop_set_weights(backprop, label_item->weights, &err));
	return backprop;
}

static struct results step(const struct label_item *label_item, struct backprop_budget *budget)
{
	struct backprop *backprop = create(label_item);
	struct results results = make_results(label_item);

	ok(backprop_forward(backprop, 0, results.out, label_item->in, label_item->settings.batch,
			    &err));
	ok(backprop_backward(backprop, 0, results.gradients,
			     label_item->settings.input_gradient ? results.in_gradient : NULL,
			     label_item->out_gradient, &err));
	if (budget)
		*budget = backprop_budget(backprop);
	backprop_destroy(backprop);
	return results;
}

static struct backprop_budget expect_same(const struct label_item *label_item,
					  struct results expected)
{
	struct backprop_budget budget;
	struct results results = step(label_item, &budget);

	assert_int_equal(memcmp(results.out, expected.out, expected.size), 0);
	free(results.out);
	return budget;
}

static void expect_close(const float *values, const float *expected, size_t count)
{
	float largest = 0, error = 0;

	for (size_t i = 0; i < count; i++) {
		assert_true(isfinite(values[i]));
		largest = fmaxf(largest, fabsf(expected[i]));
		error = fmaxf(error, fabsf(values[i] - expected[i]));
	}
	assert_true(largest > 0 && error < 1e-4f * largest);
}

static void outputs_match_the_reference(void **state)
{
	for (uint16_t seed = 0; seed < 3; seed++) {
		struct results results, expected;
		struct label_item label_item;
		struct engine *engine;
		struct runner *runner;

		start_every_layer(&label_item, seed, 2);
		results = step(&label_item, NULL);
		expected = make_results(&label_item);
		ok(engine_create(&engine, ENGINE_REFERENCE, &label_item.graph,
				 label_item.settings.range, &err));
		ok(runner_create(&runner, engine, &err));
		ok(runner_run(runner, expected.out, label_item.in, 2, &err));
		expect_close(results.out, expected.out, 2 * label_item.out_size);
		runner_destroy(runner);
		engine_destroy(engine);
		free(results.out);
		free(expected.out);
		label_item_release(&label_item);
	}
}

static double loss_of(const struct label_item *label_item, struct backprop *backprop, float *out)
{
	double loss = 0;

	ok(backprop_set_weights(backprop, label_item->weights, &err));
	ok(backprop_forward(backprop, 0, out, label_item->in, label_item->settings.batch, &err));
	for (size_t i = 0; i < label_item->settings.batch * label_item->out_size; i++)
		loss += (double)out[i] * label_item->out_gradient[i];
	return loss;
}

/* A short step along @gradient must change the loss by the step times the gradient's length. */
static void expect_slope(const struct label_item *label_item, struct backprop *backprop, float *out,
			 float *values, const float *gradient, size_t count)
{
	const double distance = 0.01;
	double length = 0, losses[2];

	for (size_t i = 0; i < count; i++)
		length = hypot(length, gradient[i]);
	for (int move = 0; length > 0 && move < 3; move++) {
		for (size_t i = 0; i < count; i++)
			values[i] +=
				(float)((move == 1 ? -2 : 1) * distance * gradient[i] / length);
		if (move < 2)
			losses[move] = loss_of(label_item, backprop, out);
		else
			assert_float_equal((losses[0] - losses[1]) / (2 * distance), length,
					   (0.03 * length + 0.001));
	}
}

static void gradients_are_the_slopes_of_the_loss(void **state)
{
	const struct tensor *tensor;
	struct backprop *backprop;
	struct results results;
	struct label_item label_item;
	size_t at = 0;
	int cursor = 0;

	start_every_layer(&label_item, 1, 2);
	results = step(&label_item, NULL);
	backprop = create(&label_item);
	expect_slope(&label_item, backprop, results.out, label_item.in, results.in_gradient,
		     2 * label_item.in_size);
	while ((tensor = graph_next_parameter(&label_item.graph, label_item.settings.range,
					      &cursor))) {
		assert_true(results.gradients[at] != 0 || results.gradients[at + 1] != 0);
		expect_slope(&label_item, backprop, results.out, label_item.weights + at,
			     results.gradients + at, tensor->count);
		at += tensor->count;
	}
	assert_int_equal(at, label_item.weight_count);
	backprop_destroy(backprop);
	free(results.out);
	label_item_release(&label_item);
}

/* The portable kernels multiply directly, and the others by Winograd's method. */
static void instruction_sets_agree(void **state)
{
	static const struct {
		struct shape shape;
		int inner, batch;
	} cases[] = {
		{ { 7, 6, 80 }, 96, 2 }, /* more than one band, and no whole panels */
		{ { 22, 25, 16 }, 16, 26 }, /* more than one round */
	};
	static const char *const limits[] = { "avx2", "all" };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct results expected;
		struct label_item label_item;

		start_residual(&label_item, cases[i].shape, cases[i].inner, 1, false,
			       cases[i].batch);
		setenv("NDPIPE_CPU_ISA", "sse4.1", true);
		expected = step(&label_item, NULL);
		for (size_t k = 0; k < ARRAY_SIZE(limits); k++) {
			struct results results;

			setenv("NDPIPE_CPU_ISA", limits[k], true);
			results = step(&label_item, NULL);
			expect_close(results.out, expected.out,
				     cases[i].batch * label_item.out_size);
			expect_close(results.in_gradient, expected.in_gradient,
				     cases[i].batch * label_item.in_size);
			expect_close(results.gradients, expected.gradients,
				     label_item.weight_count);
			free(results.out);
		}
		free(expected.out);
		label_item_release(&label_item);
	}
}

/* Ends with the budget of the least memory. */
static struct backprop_budget tighten(struct label_item *label_item, struct results expected)
{
	size_t least = backprop_least_memory(&label_item->graph, &label_item->settings), most;
	struct backprop_budget budget, all;
	struct backprop *backprop;

	label_item->settings.memory = 0;
	all = expect_same(label_item, expected);
	assert_int_equal(all.recomputed + all.spilled + all.disk_bytes, 0);
	most = all.activation_bytes + all.other_bytes;
	assert_true(least < most);
	for (int quarters = 4; quarters >= 0; quarters--) {
		label_item->settings.memory = least + (most - least) * quarters / 4;
		budget = expect_same(label_item, expected);
		assert_true(budget.activation_bytes + budget.other_bytes <=
			    label_item->settings.memory);
		assert_int_equal(budget.kept + budget.recomputed + budget.spilled, all.kept);
		assert_int_equal(budget.kept == all.kept, quarters == 4);
	}

	label_item->settings.memory = least - 1;
	assert_int_equal(
		backprop_create(&backprop, &label_item->graph, &label_item->settings, &err),
		ERROR_OVER_BUDGET);
	assert_null(backprop);
	assert_int_equal(atoi(strstr(err.message, "at least ") + strlen("at least ")),
			 DIV_ROUND_UP(least, MIB));
	return budget;
}

static void budgets_give_the_same_bits(void **state)
{
	char folder[PATH_MAX];

	scratch_folder(folder);
	for (int i = 0; i < 2; i++) {
		struct backprop_budget without, with;
		struct results expected;
		struct label_item label_item;

		if (i)
			start_residual(&label_item,
				       (struct shape){ .height = 8, .width = 8, .channels = 32 },
				       16, 12, true, 3);
		else
			start_every_layer(&label_item, 2, 3);
		expected = step(&label_item, NULL);
		without = tighten(&label_item, expected);
		assert_true(without.recomputed && !without.spilled && !without.disk_bytes);
		label_item.settings.folder = folder;
		with = tighten(&label_item, expected);
		assert_true(with.spilled && with.disk_bytes);
		assert_true(with.activation_bytes < without.activation_bytes);
		free(expected.out);
		label_item_release(&label_item);
	}
	assert_int_equal(rmdir(folder), 0);
}

static void threads_give_the_same_bits(void **state)
{
	for (int i = 0; i < 2; i++) {
		struct results expected;
		struct label_item label_item;

		if (i)
			start_residual(&label_item,
				       (struct shape){ .height = 16, .width = 16, .channels = 16 },
				       80, 1, true, 9);
		else
			start_every_layer(&label_item, 1, 5);
		expected = step(&label_item, NULL);
		label_item.settings.pool = &(struct thread_pool){ .threads = 3 };
		expect_same(&label_item, expected);
		free(expected.out);
		label_item_release(&label_item);
	}
}

/* Slot i takes i + 1 examples, from the i-th on. With @overlap, all go forward first. */
static struct results fill_slots(const struct label_item *label_item, bool overlap)
{
	struct results results = make_results(label_item);
	struct backprop *backprop = create(label_item);

	for (size_t i = 0; overlap && i < SLOTS; i++)
		ok(backprop_forward(backprop, (int)i, results.out,
				    label_item->in + i * label_item->in_size, (int)i + 1, &err));
	for (size_t i = 0; i < SLOTS; i++) {
		if (!overlap)
			ok(backprop_forward(backprop, 0, results.out,
					    label_item->in + i * label_item->in_size, (int)i + 1,
					    &err));
		ok(backprop_backward(backprop, overlap ? (int)i : 0, results.gradients,
				     results.in_gradient + i * label_item->in_size,
				     label_item->out_gradient, &err));
	}
	backprop_destroy(backprop);
	return results;
}

static void slots_keep_passes_apart(void **state)
{
	struct results expected;
	char folder[PATH_MAX];
	struct label_item label_item;

	scratch_folder(folder);
	start_every_layer(&label_item, 1, 2 * SLOTS);
	expected = fill_slots(&label_item, false);
	label_item.settings.slots = SLOTS;
	for (int i = 0; i < 3; i++) {
		struct results results;

		label_item.settings.folder = i == 2 ? folder : NULL;
		if (i)
			label_item.settings.memory =
				backprop_least_memory(&label_item.graph, &label_item.settings);
		results = fill_slots(&label_item, true);
		assert_int_equal(memcmp(results.out, expected.out, expected.size), 0);
		free(results.out);
	}
	free(expected.out);
	label_item_release(&label_item);
	scratch_remove(folder);
}

static void either_gradient_can_be_left_out_and_weights_gradients_add_up(void **state)
{
	struct results expected, results;
	struct backprop *backprop;
	struct label_item label_item;

	start_every_layer(&label_item, 1, 2);
	expected = step(&label_item, NULL);
	results = make_results(&label_item);
	backprop = create(&label_item);
	ok(backprop_forward(backprop, 0, results.out, label_item.in, 2, &err));
	ok(backprop_backward(backprop, 0, NULL, results.in_gradient, label_item.out_gradient,
			     &err));
	assert_memory_equal(results.in_gradient, expected.in_gradient,
			    2 * label_item.in_size * sizeof(float));
	backprop_destroy(backprop);

	label_item.settings.input_gradient = false;
	backprop = create(&label_item);
	for (size_t i = 0; i < 2; i++) {
		ok(backprop_forward(backprop, 0, results.out,
				    label_item.in + i * label_item.in_size, 1, &err));
		ok(backprop_backward(backprop, 0, results.gradients, NULL,
				     label_item.out_gradient + i * label_item.out_size, &err));
	}
	expect_close(results.gradients, expected.gradients, label_item.weight_count);
	backprop_destroy(backprop);
	free(results.out);
	free(expected.out);
	label_item_release(&label_item);
}

static void expect_error(int result, int code, const char *words)
{
	assert_int_equal(result, code);
	if (!strstr(err.message, words))
		fail_msg("\"%s\" lacks \"%s\"", err.message, words);
}

static bool is_allowed(void *allowed)
{
	return *(bool *)allowed;
}

static void misuse_and_interruptions_are_errors(void **state)
{
	struct backprop *backprop;
	struct label_item label_item;
	bool allowed = true;
	float *out, *in;

	start_residual(&label_item, (struct shape){ .height = 4, .width = 4, .channels = 4 }, 4, 1,
		       true, 2);
	out = label_item.out_gradient;
	in = label_item.in;
	label_item.settings.input_gradient = false;
	label_item.settings.pool =
		&(struct thread_pool){ .threads = 1, .may_go_on = is_allowed, .context = &allowed };
	ok(backprop_create(&backprop, &label_item.graph, &label_item.settings, &err));
	expect_error(backprop_forward(backprop, 0, out, in, 1, &err), -EINVAL, "weights");
	ok(backprop_set_weights(backprop, label_item.weights, &err));
	expect_error(backprop_forward(backprop, 1, out, in, 1, &err), -EINVAL, "no slot 1");
	expect_error(backprop_forward(backprop, 0, out, in, 3, &err), -EINVAL, "1 to 2 examples");
	expect_error(backprop_backward(backprop, 0, NULL, NULL, out, &err), -EINVAL, "no forward");
	ok(backprop_forward(backprop, 0, out, in, 2, &err));
	expect_error(backprop_backward(backprop, 0, NULL, in, out, &err), -EINVAL, "not planned");
	allowed = false;
	expect_error(backprop_backward(backprop, 0, NULL, NULL, out, &err), -ECANCELED,
		     "interrupt");
	expect_error(backprop_backward(backprop, 0, NULL, NULL, out, &err), -EINVAL, "no forward");
	backprop_destroy(backprop);

	label_item.graph.nodes[2].op = OP_INPUT;
	expect_error(backprop_create(&backprop, &label_item.graph, &label_item.settings, &err),
		     -EOPNOTSUPP, "block0, input 1: it cannot be trained");
	label_item.settings.range.end++;
	expect_error(backprop_create(&backprop, &label_item.graph, &label_item.settings, &err),
		     -ERANGE, "not a range");
	label_item.settings.slots = 0;
	expect_error(backprop_create(&backprop, &label_item.graph, &label_item.settings, &err),
		     -EINVAL, "one slot");
	assert_null(backprop);
	label_item_release(&label_item);
}

static void a_disk_without_room_is_an_error(void **state)
{
	struct backprop *backprop, *refused;
	struct rlimit before;
	char folder[PATH_MAX];
	struct label_item label_item;
	int created, written;

	scratch_folder(folder);
	start_residual(&label_item, (struct shape){ .height = 8, .width = 8, .channels = 16 }, 16,
		       8, true, 2);
	label_item.settings.folder = folder;
	label_item.settings.memory = backprop_least_memory(&label_item.graph, &label_item.settings);
	backprop = create(&label_item);

	signal(SIGXFSZ, SIG_IGN);
	require(!getrlimit(RLIMIT_FSIZE, &before));
	require(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1, before.rlim_max }));
	created = backprop_create(&refused, &label_item.graph, &label_item.settings, &err);
	written = backprop_forward(backprop, 0, label_item.out_gradient, label_item.in, 2, &err);
	require(!setrlimit(RLIMIT_FSIZE, &before));
	assert_int_equal(created, -EFBIG);
	expect_error(written, -EFBIG, "cannot write activations");
	backprop_destroy(backprop);

	scratch_remove(folder);
	expect_error(backprop_create(&refused, &label_item.graph, &label_item.settings, &err),
		     -ENOENT, folder);
	label_item_release(&label_item);
}

RUN_TESTS(cmocka_unit_test(outputs_match_the_reference),
	  cmocka_unit_test(gradients_are_the_slopes_of_the_loss),
	  cmocka_unit_test(instruction_sets_agree), cmocka_unit_test(budgets_give_the_same_bits),
	  cmocka_unit_test(threads_give_the_same_bits), cmocka_unit_test(slots_keep_passes_apart),
	  cmocka_unit_test(either_gradient_can_be_left_out_and_weights_gradients_add_up),
	  cmocka_unit_test(misuse_and_interruptions_are_errors),
	  cmocka_unit_test(a_disk_without_room_is_an_error))
