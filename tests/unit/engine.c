// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include "base/thread.h"
#include "engine/gpu/cpu_check.h"
#include "engine/plan/plan.h"
#include "engine/selftest.h"
#include "model/graph/builder.h"

static void every_range_matches_the_reference(void **state)
{
	for (uint16_t seed = 0; seed < 4; seed++) {
		struct graph graph;

		ok(selftest_graph(&graph, seed, &err));
		for (int first = 0; first < graph.block_count; first++)
			for (int end = first + 1; end <= graph.block_count; end++)
				ok(engine_compare(
					ENGINE_CPU, &graph,
					(struct block_range){ .first = first, .end = end }, &err));
		graph_release(&graph);
	}
}

static void the_plan_fuses_layers_and_reuses_memory(void **state)
{
	struct block_range residual, whole;
	size_t unplanned = 0;
	struct graph graph;
	struct plan plan;

	ok(selftest_graph(&graph, 1, &err));
	residual.first = graph_find_block(&graph, "residual");
	residual.end = residual.first + 1;
	ok(plan_make(&plan, &graph, residual, true, &err));
	assert_int_equal(plan.step_count, 2); /* of six nodes */
	assert_true(plan.steps[1].folded && plan.steps[1].accumulates && plan.steps[1].activation);
	assert_int_equal(plan.out, plan.in);
	plan_release(&plan);

	whole = (struct block_range){ .first = 0, .end = graph.block_count };
	ok(plan_make(&plan, &graph, whole, true, &err));
	for (int i = 0; i < graph.node_count; i++)
		unplanned += shape_size(graph.nodes[i].shape) * sizeof(float);
	assert_true(plan.memory_size < unplanned / 3);
	plan_release(&plan);

	whole.end++;
	assert_int_equal(plan_make(&plan, &graph, whole, true, &err), -ERANGE);
	graph_release(&graph);
}

#define BATCH 20

struct share {
	const struct engine *engine;
	const float *in;
	float *out;
	struct thread thread;
};

static void *run_share(void *argument)
{
	struct share *share = argument;
	struct runner *runner;
	struct error own;

	require(!runner_create(&runner, share->engine, &own));
	require(!runner_run(runner, share->out, share->in, BATCH, &own));
	runner_destroy(runner);
	return NULL;
}

static void threads_share_one_engine(void **state)
{
	size_t in_count, out_count;
	struct block_range whole;
	struct share shares[3];
	struct engine *engine;
	struct graph graph;
	float *in;

	ok(selftest_graph(&graph, 2, &err));
	whole = (struct block_range){ .first = 0, .end = graph.block_count };
	in_count = BATCH * shape_size(graph_input_shape(&graph, whole));
	out_count = BATCH * shape_size(graph_output_shape(&graph, whole));
	in = calloc(in_count + ARRAY_SIZE(shares) * out_count, sizeof(*in));
	for (size_t i = 0; i < in_count; i++)
		in[i] = (float)drand48();
	ok(engine_create(&engine, ENGINE_CPU, &graph, whole, &err));

	for (size_t i = 0; i < ARRAY_SIZE(shares); i++)
		shares[i] = (struct share){ .engine = engine,
					    .in = in,
					    .out = in + in_count + i * out_count };
	run_share(&shares[0]);
	for (size_t i = 1; i < ARRAY_SIZE(shares); i++)
		ok(thread_start(&shares[i].thread, "runner", run_share, &shares[i], &err));
	for (size_t i = 1; i < ARRAY_SIZE(shares); i++) {
		thread_join(&shares[i].thread);
		assert_memory_equal(shares[i].out, shares[0].out, out_count * sizeof(*in));
	}
	engine_destroy(engine);
	graph_release(&graph);
	free(in);
}

static void every_operator_passes_the_cpu_check_on_the_double(void **state)
{
	char path[PATH_MAX], folder[PATH_MAX];
	struct gpu *gpu;

	require(realpath("/proc/self/exe", folder) && path_to_parent(folder));
	ok(path_format(path, &err, "%s/gpu-double.so", folder));
	setenv("NDPIPE_GPU_PLUGIN", path, true);
	setenv("DOUBLE_MEMORY", "24000000", true);
	ok(gpu_open(&gpu, 0, &err));
	for (uint16_t seed = 0; seed < 3; seed++) {
		struct preprocess preprocess = { .fit = FIT_SQUASH, .deviation = { 1, 1, 1 } };
		struct cpu_check_report report;
		struct gpu_engine *engine;
		struct graph graph;

		ok(selftest_graph(&graph, seed, &err));
		preprocess.width = preprocess.resize_width = graph.nodes[0].shape.width;
		preprocess.height = preprocess.resize_height = graph.nodes[0].shape.height;
		setenv("DOUBLE_UNFUSED", seed == 1 ? "1" : "0", true);
		setenv("DOUBLE_WRONG", seed == 2 ? "8" : "0", true); /* fused attention */
		ok(gpu_engine_create(&engine, gpu, &graph, &preprocess, (struct slice){ 0 }, &err));
		ok(cpu_check_run(engine, &report, &err));
		assert_true(gpu_engine_batch(engine) > 1 && report.decodes &&
			    report.worst_error < 0.005);
		gpu_engine_destroy(engine);
		graph_release(&graph);
	}
	gpu_close(gpu);
}

static void a_graph_has_a_limit(void **state)
{
	struct builder builder;
	struct graph graph;
	int x = 0;

	builder_start(&builder, &graph, (struct shape){ .height = 1, .width = 1, .channels = 1 },
		      &err);
	builder_block(&builder, "stem");
	for (int i = 1; i < GRAPH_NODE_LIMIT; i++)
		x = builder_activation(&builder, OP_RELU, x);
	ok(builder.status);
	builder_activation(&builder, OP_RELU, x);
	assert_string_equal(err.message, "the graph is over the limit of 100,000 nodes");
	graph_release(&graph);
}

RUN_TESTS(cmocka_unit_test(every_range_matches_the_reference),
	  cmocka_unit_test(the_plan_fuses_layers_and_reuses_memory),
	  cmocka_unit_test(threads_share_one_engine),
	  cmocka_unit_test(every_operator_passes_the_cpu_check_on_the_double),
	  cmocka_unit_test(a_graph_has_a_limit))
