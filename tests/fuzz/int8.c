// SPDX-License-Identifier: MIT
/* Changes to a sound calibration, each a place and a byte. Whatever is accepted must also run. */
#include "tests/fuzz/fuzz.h"

#include "engine/engine.h"
#include "engine/calibrate/calibrate.h"
#include "tests/support/layers.h"

static struct graph graph;
static struct bytes sound;
static float *input;

static void prepare(void)
{
	struct int8_calibration calibration;
	struct builder builder;
	float exact[16], quantised[16];
	struct error err;
	int x;

	builder_start(&builder, &graph, (struct shape){ .height = 4, .width = 4, .channels = 3 },
		      &err);
	builder_block(&builder, "all");
	x = builder_activation(&builder, OP_RELU, add_filter(&builder, 0, 16, 3, 1));
	x = builder_pool(&builder, OP_MAX_POOL, x,
			 (struct window){ .height = 2, .width = 2, .stride = 2 }, false);
	x = builder_add(&builder, add_filter(&builder, add_filter(&builder, x, 16, 1, 1), 16, 3, 1),
			x);
	add_filter(&builder, x, 16, 1, 2);
	input = make_values(shape_size(graph.nodes->shape), 1);
	require(!builder.status &&
		!int8_calibrate(&calibration, &graph,
				&(struct int8_sample){ .inputs = input,
						       .observed = 1,
						       .first_compared = 0,
						       .compared = 1,
						       .exact = exact,
						       .quantised = quantised },
				&(struct thread_pool){ .threads = 1 }, &err));
	int8_calibration_pack(&sound, &calibration);
	int8_calibration_release(&calibration);
}

static void run(const struct int8_calibration *calibration)
{
	struct engine *engine;
	struct runner *runner;
	struct error err;
	float features[16];

	require(!engine_create_int8(&engine, calibration, graph_backbone(&graph), false, &err));
	require(!runner_create(&runner, engine, &err) &&
		!runner_run(runner, features, input, 1, &err));
	runner_destroy(runner);
	engine_destroy(engine);
}

static void check(struct slice packed)
{
	struct int8_calibration calibration;
	struct bytes again = { 0 };
	struct error err;

	if (!int8_calibration_unpack(&calibration, &graph, packed, &err)) {
		int8_calibration_pack(&again, &calibration);
		require(again.size == packed.size && !memcmp(again.data, packed.data, packed.size));
		run(&calibration);
	}
	bytes_release(&again);
	int8_calibration_release(&calibration);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes changed = { 0 };

	if (!input)
		prepare();
	bytes_add(&changed, sound.data, sound.size);
	for (size_t i = 0; i + 3 <= size; i += 3)
		changed.data[(data[i] | data[i + 1] << 8) % changed.size] ^= data[i + 2];
	check((struct slice){ .data = changed.data,
			      .size = changed.size - (size % 3 == 2 ? data[size - 1] : 0) });
	check((struct slice){ .data = data, .size = size });
	bytes_release(&changed);
	return 0;
}
