// SPDX-License-Identifier: MIT
/* SigLIP and SigLIP 2: a vision transformer that pools by attention, and a transformer for text. */
#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/vector.h"
#include "model/safetensors/import.h"

/*
 * What a photo's features and regions may take when they are stored: two bytes for each feature,
 * and in each region two bits for each and four bytes more. See head/regions.h.
 */
#define STORED_BYTES 11300
#define WIDTH_GRAIN 8

static const struct vit_names block_names = {
	.blocks = "encoder.layers",
	.norm1 = "layer_norm1",
	.qkv = { "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj" },
	.projection = "self_attn.out_proj",
	.norm2 = "layer_norm2",
	.expand = "mlp.fc1",
	.contract = "mlp.fc2",
	.tanh_gelu = true,
};

static const struct vit_names pool_names = {
	.norm2 = "layernorm",
	.expand = "mlp.fc1",
	.contract = "mlp.fc2",
	.tanh_gelu = true,
};

/* Regions of two by two patches find the most. A wide model has room only for larger ones. */
static int regions_a_side(struct shape grid)
{
	int fitting = (STORED_BYTES - 2 * grid.channels) / (grid.channels / 4 + 4);
	int side = MIN((int)sqrt(MAX(fitting, 0)), MIN(grid.height, grid.width) / 2);

	return MAX(side, 1);
}

/* The pooling's probe is learned, so its query is the same for every photo. */
static struct tensor compute_query(struct importer *importer, struct tensor weight,
				   struct tensor bias, size_t channels)
{
	struct tensor tensors[] = { import_tensor(importer, "probe", ""), weight, bias }, query;
	struct builder *builder = &importer->builder;
	float *values[ARRAY_SIZE(tensors)] = { 0 }, *out;

	if (tensors[0].count != channels || weight.count != channels * channels ||
	    bias.count != channels)
		builder_fail(builder, "the pooling's probe and weights do not have %zu channels",
			     channels);
	for (size_t i = 0; !builder->status && i < ARRAY_SIZE(tensors); i++)
		builder->status = tensor_load(&tensors[i], &values[i], builder->err);
	query = builder_own(builder, channels, &out);
	for (size_t c = 0; !builder->status && c < channels; c++)
		out[c] = cpu_dot(values[1] + c * channels, values[0], channels);
	if (!builder->status)
		cpu_add_scaled(out, values[2], 1, channels);
	for (size_t i = 0; i < ARRAY_SIZE(tensors); i++)
		free(values[i]);
	return query;
}

static int add_pooling(struct importer *importer, int x, struct attention_pool pool)
{
	struct tensor weight = import_tensor(importer, "attention.in_proj_weight", "");
	struct tensor bias = import_tensor(importer, "attention.in_proj_bias", "");
	struct tensor weights[3], biases[3], query;
	struct builder *builder = &importer->builder;
	int keys, values;

	for (int i = 0; i < 3; i++) {
		weights[i] = import_third(importer, weight, i);
		biases[i] = import_third(importer, bias, i);
	}
	query = compute_query(importer, weights[0], biases[0], pool.grid.channels);
	keys = builder_linear(builder, x, weights[1], biases[1]);
	values = builder_linear(builder, x, weights[2], biases[2]);
	x = builder_attention_pool(builder, keys, values, query, pool);
	x = import_linear(importer, x, "attention.out_proj");
	return import_perceptron(importer, x, &pool_names);
}

int import_siglip(struct importer *importer)
{
	struct attention_pool pool = { .heads = importer->attention_heads };
	struct builder *builder = &importer->builder;
	struct tensor weight;
	int x;

	import_scope(importer, "vision_model.embeddings.");
	builder_block(builder, "patch_embed");
	weight = import_tensor(importer, "patch_embedding", ".weight");
	x = builder_convolution(builder, 0, weight, import_bias(importer, "patch_embedding"),
				weight.dims[2], 0);
	pool.grid = builder_shape(builder, x);
	pool.side = regions_a_side(pool.grid);
	x = builder_embed(builder, x, (struct tensor){ 0 },
			  import_tensor(importer, "position_embedding", ".weight"));
	x = import_blocks(importer, x, &block_names, "vision_model.");

	import_scope(importer, "vision_model.");
	builder_block(builder, "norm");
	x = import_norm(importer, OP_LAYER_NORM, x, "post_layernorm");
	import_scope(importer, "vision_model.head.");
	builder_block(builder, "attn_pool");
	x = add_pooling(importer, x, pool);
	if (builder_shape(builder, x).channels % WIDTH_GRAIN)
		builder_fail(builder, "the number of features must be a multiple of %d",
			     WIDTH_GRAIN);
	builder->graph->region_count = pool.side * pool.side;
	builder_block(builder, "whole");
	return builder_first_token(builder, x);
}

static float load_number(struct importer *importer, const char *name)
{
	struct tensor tensor = import_tensor(importer, name, "");
	struct builder *builder = &importer->builder;
	float *values = NULL, number;

	if (tensor.count != 1)
		builder_fail(builder, "the tensor %s is not one number", name);
	if (!builder->status)
		builder->status = tensor_load(&tensor, &values, builder->err);
	number = values ? *values : 0;
	free(values);
	return number;
}

int import_text_tower(struct text_tower *tower, struct safetensors *weights,
		      const struct model_config *config, struct error *err)
{
	struct importer importer = { .builder.err = err,
				     .weights = weights,
				     .config = config,
				     .norm_epsilon = config->text_norm_epsilon,
				     .attention_heads = config->text_attention_heads };
	struct builder *builder = &importer.builder;
	const struct tensor *positions = &tower->positions;
	int x;

	*tower = (struct text_tower){ 0 };
	tower->logit_scale = expf(load_number(&importer, "logit_scale"));
	tower->logit_bias = load_number(&importer, "logit_bias");
	import_scope(&importer, "text_model.embeddings.");
	tower->tokens = import_tensor(&importer, "token_embedding", ".weight");
	tower->positions = import_tensor(&importer, "position_embedding", ".weight");
	if (tower->tokens.rank != 2 || !tower->tokens.count || positions->rank != 2 ||
	    tower->tokens.dims[1] != positions->dims[1] || positions->dims[0] < 2 ||
	    positions->dims[0] > TEXT_LENGTH_LIMIT)
		builder_fail(builder, "the tables of tokens and positions do not fit each other");
	if (!(tower->logit_scale < 1e6f))
		builder_fail(builder, "the weights are damaged: logit_scale is absurdly large");
	if (builder->status)
		return builder->status;

	builder_start(builder, &tower->graph,
		      (struct shape){ .height = 1,
				      .width = positions->dims[0],
				      .channels = positions->dims[1] },
		      err);
	x = import_blocks(&importer, 0, &block_names, "text_model.");
	import_scope(&importer, "text_model.");
	builder_block(builder, "projection");
	x = builder_first_token(builder, x);
	x = import_norm(&importer, OP_LAYER_NORM, x, "final_layer_norm");
	import_linear(&importer, x, "head");
	return import_finish(&importer, "text_model.!(*.position_ids)");
}
