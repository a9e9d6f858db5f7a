// SPDX-License-Identifier: MIT
/* The header, and then each importer on whatever tensors it lists, up to running the result. */
#include "tests/fuzz/fuzz.h"

#include "engine/engine.h"
#include "model/safetensors/import.h"

#define SIDE 8
#define MOST_OPERATIONS 1000000

/* Under the address sanitizer, the plain kernels find any shape that the builder let through. */
static void run(const struct graph *graph, const float *in)
{
	struct block_range whole = { .first = 0, .end = graph->block_count };
	float *out;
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

static void run_text_tower(struct safetensors *weights, const struct model_config *config)
{
	int ids[TEXT_LENGTH_LIMIT] = { 0 };
	struct text_tower tower;
	struct error err;

	if (!import_text_tower(&tower, weights, config, &err)) {
		float *in = calloc(shape_size(tower.graph.nodes[0].shape), sizeof(*in));

		ids[0] = tower.tokens.dims[0] - 1;
		if (!text_tower_embed(&tower, in, ids, &err))
			run(&tower.graph, in);
		free(in);
	}
	graph_release(&tower.graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const float pixels[3 * SIDE * SIDE];
	struct model_config config = { .preprocess = { .width = SIDE, .height = SIDE },
				       .attention_heads = 2,
				       .norm_epsilon = 1e-5f,
				       .text_attention_heads = 2,
				       .text_norm_epsilon = 1e-5f };
	struct safetensors *weights = NULL;
	struct error err;
	int ret = safetensors_add(&weights, scratch_memory_file(data, size), &err);

	for (int kind = 0; !ret && kind <= 2 * ARCHITECTURE_SIGLIP; kind++) {
		struct graph graph;

		config.architecture = kind / 2;
		config.timm = kind % 2;
		if (!import_graph(&graph, weights, &config, &err))
			run(&graph, pixels);
		graph_release(&graph);
	}
	if (!ret)
		run_text_tower(weights, &config);
	safetensors_close(weights);
	return 0;
}
