// SPDX-License-Identifier: MIT
/* The header, and then each importer on whatever tensors it lists, up to running the result. */
#include "tests/fuzz/fuzz.h"

#include "engine/engine.h"
#include "model/safetensors/import.h"

#define SIDE 8
#define MOST_OPERATIONS 1000000

/* Under the address sanitizer, the plain kernels find any shape that the builder let through. */
static void run(const struct graph *graph)
{
	struct block_range whole = { .first = 0, .end = graph->block_count };
	float *out, in[3 * SIDE * SIDE] = { 0 };
	struct runner *runner = NULL;
	struct engine *engine;
	struct error err;

	if (graph_operation_count(graph, whole) > MOST_OPERATIONS)
		return;
	out = calloc(shape_size(graph_output_shape(graph, whole)), sizeof(*out));
	if (!engine_create(&engine, ENGINE_REFERENCE, graph, whole, &err) &&
	    !runner_create(&runner, engine, &err))
		require(!runner_run(runner, out, in, 1, &err));
	runner_destroy(runner);
	engine_destroy(engine);
	free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct model_config config = { .preprocess = { .width = SIDE, .height = SIDE },
				       .attention_heads = 2,
				       .norm_epsilon = 1e-5f };
	struct safetensors *weights = NULL;
	struct error err;
	int ret = safetensors_add(&weights, scratch_memory_file(data, size), &err);

	for (int kind = 0; !ret && kind < 6; kind++) {
		struct graph graph;

		config.architecture = kind / 2;
		config.timm = kind % 2;
		if (!import_graph(&graph, weights, &config, &err))
			run(&graph);
		graph_release(&graph);
	}
	safetensors_close(weights);
	return 0;
}
