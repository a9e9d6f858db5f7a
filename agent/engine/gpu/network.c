// SPDX-License-Identifier: MIT
#include "engine/gpu/network.h"

#include <stdlib.h>

/* Each program takes this many times fewer photos than the last. */
#define PROGRAM_RATIO 4
#define WORKSPACE_PER_PHOTO MIB

int network_load(struct network *network, const struct gpu *gpu, const struct graph *graph,
		 struct error *err)
{
	const struct node *classifier = graph_classifier(graph);
	struct block_range backbone = graph_backbone(graph);
	int ret;

	*network = (struct network){
		.gpu = gpu,
		.graph = graph,
		.input_size =
			shape_positions(graph->nodes[0].shape) * CUDA_INPUT_CHANNELS * sizeof(half),
		.feature_count = shape_size(graph_output_shape(graph, backbone)),
		.class_count = classifier ? classifier->shape.channels : 0,
	};
	network->kept = (int)MIN(network->class_count, GPU_LABELS);
	if (graph->region_count)
		return error_set(
			err, -ENOTSUP,
			"image-text models run on the CPU only (see --device and --model)");
	/* The input has a spare channel, which only an ordinary convolution can ignore. */
	for (int i = 1; i < graph->node_count; i++) {
		const struct node *node = &graph->nodes[i];

		for (int k = 0; k < operator_input_count(node->op); k++)
			if (!node->inputs[k] && (node->op != OP_CONVOLUTION || node->groups != 1))
				return error_set(err, -ENOTSUP,
						 "the model does not start with a convolution");
	}
	ret = plan_make(&network->plan, graph, backbone, true, err);
	if (ret)
		return ret;
	ret = gpu->operations->queue_create(gpu->device, &network->queue, err);
	if (ret)
		return ret;
	network->layers = calloc(layer_count(network), sizeof(*network->layers));
	if (!network->layers)
		return error_memory(err);
	for (int i = 0; !ret && i < layer_count(network); i++)
		ret = layer_load(network, i, err);
	return ret;
}

static size_t scratch_size(const struct network *network)
{
	size_t size = MAX(network->class_count, 1) * sizeof(float);

	for (int i = 0; i < network->plan.step_count; i++)
		size = MAX(size, step_scratch_size(&network->plan.steps[i]));
	return size;
}

static size_t activations_size(const struct network *network)
{
	return network->plan.memory_size / sizeof(float) * sizeof(half);
}

size_t network_photo_size(const struct network *network)
{
	return network->input_size + activations_size(network) + scratch_size(network) +
		WORKSPACE_PER_PHOTO;
}

int network_record(const struct network *network, const struct program *program,
		   struct gpu_routine **recording, int first, int end, struct error *err)
{
	const struct gpu_operations *operations = network->gpu->operations;
	struct error later;
	int ret = operations->start_recording(network->queue, err);

	*recording = NULL;
	if (ret)
		return ret;
	for (int i = first; !ret && i < end; i++)
		ret = step_queue(network, program, i, err);
	if (!ret)
		return operations->end_recording(network->queue, recording, err);
	operations->end_recording(network->queue, recording, &later);
	return ret;
}

static int make_program(const struct network *network, struct program *program,
			struct slice *earlier, struct error *err)
{
	int ret = 0;

	program->choices = calloc(layer_count(network), sizeof(*program->choices));
	if (!program->choices)
		return error_memory(err);
	for (int i = 0; i < layer_count(network); i++) {
		uint8_t candidate = 0;

		slice_take(earlier, &candidate, 1);
		/* Run it once unrecorded, since libraries set some things up at their first use. */
		ret = step_choose(network, program, i, candidate, err);
		if (!ret)
			ret = step_queue(network, program, i, err);
		if (ret && i < network->plan.step_count)
			step_name_in_error(network->graph, &network->plan.steps[i], err);
		if (ret)
			return ret;
	}
	ret = network->gpu->operations->wait(network->queue, err);
	if (ret)
		return ret;
	return network_record(network, program, &program->recording, 0, layer_count(network), err);
}

static void drop_programs(struct network *network)
{
	const struct gpu_operations *operations = network->gpu->operations;
	void **buffers[] = { &network->input,  &network->activations, &network->scratch,
			     &network->labels, &network->workspace,   &network->flag };

	operations->wait(network->queue, &(struct error){ 0 });
	while (network->program_count) {
		struct program *program = &network->programs[--network->program_count];

		operations->discard(program->recording);
		for (int i = 0; program->choices && i < layer_count(network); i++)
			for (int k = 0; !program->choices[i].borrowed && k < 2; k++)
				operations->discard(program->choices[i].routines[k]);
		free(program->choices);
	}
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
		operations->release(network->gpu->device, *buffers[i]);
		*buffers[i] = NULL;
	}
}

int network_resize(struct network *network, int batch, struct slice earlier, struct error *err)
{
	const struct {
		void **memory;
		size_t photo_size;
	} buffers[] = {
		{ &network->input, network->input_size },
		{ &network->activations, activations_size(network) },
		{ &network->scratch, scratch_size(network) },
		{ &network->labels, GPU_LABELS * sizeof(struct cuda_label) },
		{ &network->workspace, WORKSPACE_PER_PHOTO },
		{ &network->flag, sizeof(int) },
	};
	uint8_t earlier_batch = 0;
	int ret = 0;

	slice_take(&earlier, &earlier_batch, 1);
	if (earlier_batch != batch)
		earlier.size = 0;
	drop_programs(network);
	network->workspace_size = batch * WORKSPACE_PER_PHOTO;
	for (size_t i = 0; !ret && i < ARRAY_SIZE(buffers); i++)
		ret = network->gpu->operations->allocate(network->gpu->device, buffers[i].memory,
							 batch * buffers[i].photo_size, err);
	for (; batch && !ret && network->program_count < NETWORK_PROGRAMS; batch /= PROGRAM_RATIO) {
		struct program *program = &network->programs[network->program_count++];

		*program = (struct program){ .batch = batch };
		ret = make_program(network, program, &earlier, err);
	}
	return ret;
}

void network_save_choices(const struct network *network, struct bytes *out)
{
	bytes_add(out, &(uint8_t){ network->programs[0].batch }, 1);
	for (int p = 0; p < network->program_count; p++)
		for (int i = 0; i < layer_count(network); i++)
			bytes_add(out, &network->programs[p].choices[i].candidate, 1);
}

void network_release(struct network *network)
{
	if (network->queue) {
		const struct gpu *gpu = network->gpu;

		drop_programs(network);
		for (int i = 0; network->layers && i < layer_count(network); i++) {
			gpu->operations->release(gpu->device, network->layers[i].weight);
			gpu->operations->release(gpu->device, network->layers[i].bias);
		}
		gpu->operations->queue_destroy(network->queue);
	}
	free(network->layers);
	plan_release(&network->plan);
}
