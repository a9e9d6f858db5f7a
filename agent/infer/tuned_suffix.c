// SPDX-License-Identifier: MIT
#include "infer/tuned_suffix.h"

#include <stdlib.h>
#include <string.h>

#include "head/delta.h"
#include "kernels/cpu/vector.h"

#define SUFFIX_FORMAT 1

/* Of a tensor's change, not of the tensor. A small one costs little, and keeps nearly all. */
#define CHANGE_PRECISION (1.0 / 16)
#define SMALL_TENSOR 32768
#define SMALL_PRECISION 1e-5

struct suffix_header {
	uint32_t format;
	struct digest split;
};

int suffix_pack_split(struct bytes *out, const struct split *split, struct error *err)
{
	struct suffix_header header = { .format = SUFFIX_FORMAT };
	int ret = split_key(&header.split, split, err);

	bytes_add(out, &header, sizeof(header));
	if (ret)
		return ret;
	return split_pack(out, split, err);
}

int suffix_pack_tensor(struct bytes *out, const struct tensor *tensor, float *weights,
		       struct error *err)
{
	float *base;
	int ret = tensor_load(tensor, &base, err);

	if (ret)
		return ret;
	cpu_add_scaled(weights, base, -1, tensor->count);
	free(base);
	delta_round(weights, tensor->count,
		    tensor->count < SMALL_TENSOR ? SMALL_PRECISION : CHANGE_PRECISION);
	return delta_pack(out, weights, NULL, tensor->count, err);
}

static int take_header(struct suffix_header *header, struct slice *in, struct error *err)
{
	if (!slice_take(in, header, sizeof(*header)))
		return error_malformed(err, "the trained blocks are cut short");
	if (header->format != SUFFIX_FORMAT)
		return error_malformed(err,
				       "the trained blocks have a newer format: upgrade NDPipe");
	return 0;
}

int suffix_read_keys(struct cache_keys *keys, struct slice packed, struct error *err)
{
	struct suffix_header header = { 0 };
	int ret;

	if (digest_memory(&keys->features, packed.data, packed.size))
		return error_memory(err);
	ret = take_header(&header, &packed, err);
	keys->activations = header.split;
	return ret;
}

int suffix_unpack_split(struct split *split, const struct model *model, struct slice *in,
			struct error *err)
{
	struct suffix_header header;
	struct digest key;
	int ret = take_header(&header, in, err);

	if (!ret)
		ret = split_unpack(split, model, in, err);
	if (!ret)
		ret = split_key(&key, split, err);
	if (!ret && !digest_equal(&key, &header.split))
		return error_malformed(err, "the trained blocks are another model's");
	return ret;
}

static int add_change(float *weights, size_t count, struct slice *in, struct error *err)
{
	float *change = malloc(count * sizeof(*change));
	int ret = change ? delta_unpack(in, change, NULL, count, err) : error_memory(err);

	if (!ret)
		cpu_add_scaled(weights, change, 1, count);
	free(change);
	if (!ret && !cpu_all_finite(weights, count))
		ret = error_malformed(err, "a weight is infinite");
	return ret;
}

int suffix_unpack(struct tuned_suffix *suffix, const struct model *model, struct slice packed,
		  struct error *err)
{
	const struct graph *graph = &model->graph;
	const struct tensor *tensor;
	struct block_range range;
	int cursor = 0, ret;

	ret = suffix_read_keys(&suffix->keys, packed, err);
	if (!ret)
		ret = suffix_unpack_split(&suffix->split, model, &packed, err);
	if (ret)
		return ret;
	range = split_suffix(&suffix->split);
	suffix->weights = malloc(graph_parameter_count(graph, range) * sizeof(float));
	ret = suffix->weights ? graph_load_parameters(graph, range, suffix->weights, err) :
				error_memory(err);
	for (size_t at = 0; !ret && (tensor = graph_next_parameter(graph, range, &cursor));
	     at += tensor->count)
		ret = add_change(suffix->weights + at, tensor->count, &packed, err);
	return ret;
}

void suffix_release(struct tuned_suffix *suffix)
{
	encoder_release(&suffix->encoder);
	free(suffix->graph.nodes);
	free(suffix->weights);
	split_release(&suffix->split);
	*suffix = (struct tuned_suffix){ 0 };
}

int suffix_start(struct tuned_suffix *suffix, struct error *err)
{
	const struct graph *base = &suffix->split.model->graph;
	struct block_range range = split_suffix(&suffix->split);
	size_t size = base->node_count * sizeof(*base->nodes);
	const float *values = suffix->weights;
	struct tensor *tensor;
	int cursor = 0, ret;

	suffix->graph = (struct graph){ .nodes = malloc(size),
					.blocks = base->blocks,
					.node_count = base->node_count,
					.block_count = base->block_count };
	if (!suffix->graph.nodes)
		return error_memory(err);
	memcpy(suffix->graph.nodes, base->nodes, size);
	while ((tensor = (struct tensor *)graph_next_parameter(&suffix->graph, range, &cursor))) {
		tensor->values = values;
		values += tensor->count;
	}

	suffix->encoder = (struct encoder){
		.model_name = suffix->split.model->name,
		.graph = &suffix->graph,
		.range = range,
		.input_type = INPUT_ACTIVATIONS,
		.coding = &suffix->split.coding,
	};
	ret = encoder_start(&suffix->encoder, err); /* which makes its own copy of the weights */
	free(suffix->weights);
	suffix->weights = NULL;
	return ret;
}

int suffix_run(const struct tuned_suffix *suffix, struct encoder_runner *runner, half *features,
	       const half *record, struct error *err)
{
	int ret = encoder_load_activations(runner, record, err);

	if (!ret)
		ret = encoder_compute(runner, features, err);
	if (ret == -ERANGE)
		error_format(err, "the blocks trained from %s on give features that are not finite",
			     split_name(&suffix->split));
	return ret;
}
