// SPDX-License-Identifier: MIT
/* The protobuf reader and the importer, up to running each block of the result on its own. */
#include "tests/fuzz/fuzz.h"

#include "engine/engine.h"
#include "model/onnx/onnx.h"

#define SIDE 8
#define MOST_WORK 100000

static bool is_small(const struct graph *graph)
{
	struct block_range whole = { .first = 0, .end = graph->block_count };
	double work = (double)graph_operation_count(graph, whole);

	for (const struct node *node = graph->nodes; node < graph->nodes + graph->node_count;
	     node++)
		work += (double)shape_size(node->shape) * (node->window.height + 1) *
			(node->window.width + 1) / 4;
	return work <= MOST_WORK;
}

/* Under the address sanitizer, the plain kernels find any shape that the importer let through. */
static void run(const struct graph *graph, struct block_range range)
{
	float *in = calloc(shape_size(graph_input_shape(graph, range)), sizeof(*in));
	float *out = calloc(shape_size(graph_output_shape(graph, range)), sizeof(*out));
	const struct block *block = &graph->blocks[range.first];
	struct runner *runner = NULL;
	struct engine *engine;
	struct error err;

	for (int i = block->first; i < block->end; i++)
		for (int k = 0; k < operator_input_count(graph->nodes[i].op); k++)
			require(graph->nodes[i].inputs[k] >= block->first - 1 &&
				graph->nodes[i].inputs[k] < i);
	require(graph_find_block(graph, block->name) == range.first);
	if (!engine_create(&engine, ENGINE_REFERENCE, graph, range, &err) &&
	    !runner_create(&runner, engine, &err))
		require(!runner_run(runner, out, in, 1, &err));
	runner_destroy(runner);
	engine_destroy(engine);
	free(out);
	free(in);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct graph graph = { 0 };
	struct shape input;
	struct error err;
	struct onnx *onnx;

	if (!onnx_open(&onnx, scratch_memory_file(data, size), "/nonexistent/a.onnx", &err) &&
	    !onnx_input(onnx, &input, &err)) {
		input.height = input.height ?: SIDE;
		input.width = input.width ?: SIDE;
		if (!onnx_import(&graph, onnx, input, &err) && is_small(&graph))
			for (int i = 0; i < graph.block_count; i++)
				run(&graph, (struct block_range){ .first = i, .end = i + 1 });
	}
	graph_release(&graph);
	onnx_close(onnx);
	return 0;
}
