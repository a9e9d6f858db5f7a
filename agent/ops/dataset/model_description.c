// SPDX-License-Identifier: MIT
#include "ops/dataset/model_description.h"

#include <stdlib.h>

#include "catalog/activation_caches.h"
#include "exchange/records.h"
#include "infer/split.h"

int model_find_cut(const struct model *model, const char *name, struct error *err)
{
	const struct graph *graph = &model->graph;
	int block = graph_find_block(graph, name), end = graph_backbone(graph).end;
	size_t length = strlen(name);

	if (block < 0 || block >= end)
		return error_set(err, -EINVAL, "%s has no block '%.40s': they go from %s to %s",
				 model->name, name, graph->blocks[0].name,
				 graph->blocks[end - 1].name);
	while (block + 1 < end && !strncmp(graph->blocks[block + 1].name, name, length) &&
	       graph->blocks[block + 1].name[length] == '.')
		block++;
	return block;
}

json_t *model_describe_shape(const struct graph *graph, int block)
{
	struct shape shape =
		graph_output_shape(graph, (struct block_range){ .first = block, .end = block + 1 });

	if (block + 1 == graph_backbone(graph).end)
		return json_pack("[I]", (json_int_t)shape_size(shape));
	for (int i = 0; i < graph->blocks[block].end; i++)
		if (graph->nodes[i].op == OP_EMBED)
			return json_pack("[ii]", shape.height * shape.width, shape.channels);
	return json_pack("[iii]", shape.height, shape.width, shape.channels);
}

/* After the last block those are the features. */
static int count_cached(int64_t *count, const struct catalog_context *ctx, int block,
			struct error *err)
{
	const struct model *model = ctx->labeller->model;
	struct digest key = ctx->labeller->backbone.key;
	struct backbone cache = { 0 };
	int ret = 0;

	if (block + 1 < graph_backbone(&model->graph).end) {
		struct split split = split_make(model, block + 1, CODING_FP16);

		ret = split_key(&key, &split, err);
	}
	if (!ret)
		ret = backbone_find(ctx->catalog, &cache, &key, err);
	*count = cache.slots;
	return MIN(ret, 0);
}

static int describe_blocks(json_t *blocks, const struct catalog_context *ctx, struct error *err)
{
	const struct graph *graph = &ctx->labeller->model->graph;

	for (int i = 0; i < graph_backbone(graph).end; i++) {
		uint64_t operations = graph_operation_count(
			graph, (struct block_range){ .first = i, .end = i + 1 });
		int64_t cached;
		int ret = count_cached(&cached, ctx, i, err);

		if (ret)
			return ret;
		if (json_array_append_new(blocks,
					  json_pack("{so so sI sI}", "name",
						    records_string(graph->blocks[i].name), "shape",
						    model_describe_shape(graph, i), "operations",
						    (json_int_t)operations, "cached",
						    (json_int_t)cached)))
			return error_memory(err);
	}
	return 0;
}

static json_t *describe_preprocess(const struct preprocess *input)
{
	return json_pack(
		"{s[ii] s[ii] ss ss sb s[fff] s[fff]}", "input", input->height, input->width,
		"resize", input->resize_height, input->resize_width, "fit", fit_name(input->fit),
		"interpolation", interpolation_name(input->interpolation), "centre_to_even",
		input->centre_to_even, "mean", (double)input->mean[0], (double)input->mean[1],
		(double)input->mean[2], "deviation", (double)input->deviation[0],
		(double)input->deviation[1], (double)input->deviation[2]);
}

int model_describe(json_t **description, const struct catalog_context *ctx, struct error *err)
{
	const struct labeller *labeller = ctx->labeller;
	const struct model *model = labeller->model;
	char key[DIGEST_HEX_SIZE];

	*description = json_pack("{so ss ss sb so sI s[]}", "model", records_string(model->name),
				 "key", digest_to_hex(&labeller->backbone.key, key), "precision",
				 labeller_precision(labeller), "reads_copies",
				 labeller_reads_copies(labeller), "preprocess",
				 describe_preprocess(&model->config.preprocess), "cache_bytes",
				 (json_int_t)cache_room(ctx->catalog), "blocks");
	if (!*description)
		return error_memory(err);
	return describe_blocks(json_object_get(*description, "blocks"), ctx, err);
}

static int list_tensor(json_t *list, const struct tensor *tensor, struct error *err)
{
	char hex[DIGEST_HEX_SIZE];
	struct digest digest;
	float *values;
	int ret;

	if (!tensor->count || tensor->values)
		return 0;
	ret = tensor_load(tensor, &values, err);
	if (ret)
		return ret;
	ret = digest_memory(&digest, values, tensor->count * sizeof(*values)) ||
		json_array_append_new(list,
				      json_pack("{so ss}", "name",
						records_string(tensor->name ?: ""), "sha256",
						digest_to_hex(&digest, hex)));
	free(values);
	return ret ? error_memory(err) : 0;
}

int model_describe_tensors(json_t **blocks, const struct model *model, struct error *err)
{
	const struct graph *graph = &model->graph;
	int ret = 0;

	*blocks = json_array();
	for (int i = 0; !ret && i < graph_backbone(graph).end; i++) {
		json_t *tensors = json_array();

		if (json_array_append_new(*blocks,
					  json_pack("{so so}", "name",
						    records_string(graph->blocks[i].name),
						    "tensors", tensors)))
			return error_memory(err);
		for (int node = graph->blocks[i].first; node < graph->blocks[i].end; node++)
			for (int k = 0; !ret && k < NODE_PARAMETERS; k++)
				ret = list_tensor(tensors, &graph->nodes[node].parameters[k], err);
	}
	return ret;
}
