// SPDX-License-Identifier: MIT
/* The vision transformer, and DINOv2, which adds a learned scale to each residual branch. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model/safetensors/import.h"

static const struct vit_names timm_names = {
	.root = "",
	.patches = "patch_embed.proj",
	.token = "cls_token",
	.positions = "pos_embed",
	.blocks = "blocks",
	.norm = "norm",
	.norm1 = "norm1",
	.qkv = { "attn.qkv" },
	.projection = "attn.proj",
	.scale1 = "ls1.gamma",
	.norm2 = "norm2",
	.expand = "mlp.fc1",
	.contract = "mlp.fc2",
	.scale2 = "ls2.gamma",
};

#define TRANSFORMERS_NAMES                                                                    \
	.patches = "embeddings.patch_embeddings.projection", .token = "embeddings.cls_token", \
	.positions = "embeddings.position_embeddings", .blocks = "encoder.layer",             \
	.norm = "layernorm", .projection = "attention.output.dense",                          \
	.qkv = { "attention.attention.query", "attention.attention.key",                      \
		 "attention.attention.value" },                                               \
	.scale1 = "layer_scale1.lambda1", .scale2 = "layer_scale2.lambda1"

static const struct vit_names vit_names = {
	TRANSFORMERS_NAMES,
	.root = "vit.",
	.norm1 = "layernorm_before",
	.norm2 = "layernorm_after",
	.expand = "intermediate.dense",
	.contract = "output.dense",
};

static const struct vit_names dinov2_names = {
	TRANSFORMERS_NAMES, .root = "dinov2.",	 .norm1 = "norm1",
	.norm2 = "norm2",   .expand = "mlp.fc1", .contract = "mlp.fc2",
};

/* Tap 0 to 3 of PyTorch's bicubic interpolation: Keys's cubic with a = -3/4, edges repeated. */
static float cubic_tap(int at, int size, int source_size, int tap, size_t *source)
{
	double centre = (at + 0.5) * source_size / size - 0.5;
	int index = (int)floor(centre) + tap - 1;
	double x = fabs(index - centre);

	*source = MIN(MAX(index, 0), source_size - 1);
	return (float)(x <= 1 ? (1.25 * x - 2.25) * x * x + 1 :
				((3.75 - 0.75 * x) * x - 6) * x + 3);
}

static void interpolate_grid(float *out, struct shape grid, const float *in, int side)
{
	for (int at = 0; at < grid.height * grid.width; at++, out += grid.channels) {
		for (int tap = 0; tap < 16; tap++) {
			size_t y, x;
			float weight = cubic_tap(at / grid.width, grid.height, side, tap / 4, &y) *
				cubic_tap(at % grid.width, grid.width, side, tap % 4, &x);

			for (int c = 0; c < grid.channels; c++)
				out[c] += weight * in[(y * side + x) * grid.channels + c];
		}
	}
}

/* DINOv2 learned its positions on a larger grid than the one it is run on. */
static struct tensor fit_positions(struct builder *builder, struct tensor stored, struct shape grid)
{
	size_t count = shape_size(grid) + grid.channels, tokens = stored.count / grid.channels;
	int side = (int)sqrt((double)tokens);
	struct tensor fitted;
	float *in, *out;

	if (builder->status || stored.count == count || !side ||
	    stored.count != ((size_t)side * side + 1) * grid.channels)
		return stored;
	builder->status = tensor_load(&stored, &in, builder->err);
	fitted = builder_own(builder, count, &out);
	if (!builder->status) {
		memcpy(out, in, grid.channels * sizeof(*in));
		interpolate_grid(out + grid.channels, grid, in + grid.channels, side);
	}
	free(in);
	return fitted;
}

static int add_embedding(struct importer *importer, const struct vit_names *names)
{
	struct builder *builder = &importer->builder;
	struct tensor weight = import_tensor(importer, names->patches, ".weight");
	struct tensor positions = import_tensor(importer, names->positions, "");
	int x;

	builder_block(builder, "patch_embed");
	x = builder_convolution(builder, 0, weight, import_bias(importer, names->patches),
				weight.dims[2], 0);
	positions = fit_positions(builder, positions, builder_shape(builder, x));
	return builder_embed(builder, x, import_tensor(importer, names->token, ""), positions);
}

struct tensor import_third(struct importer *importer, struct tensor tensor, int index)
{
	if (tensor.dims[0] % 3)
		builder_fail(&importer->builder, "the tensor %s is not in three parts",
			     tensor.name);
	return tensor_rows(&tensor, index * (tensor.dims[0] / 3), tensor.dims[0] / 3);
}

static int add_attention(struct importer *importer, int x, const struct vit_names *names)
{
	struct builder *builder = &importer->builder;
	int heads = importer->attention_heads ?: builder_shape(builder, x).channels / 64;
	int parts[3];

	for (int i = 0; i < 3; i++) {
		if (names->qkv[1]) {
			parts[i] = import_linear(importer, x, names->qkv[i]);
		} else {
			struct tensor weight = import_tensor(importer, names->qkv[0], ".weight");
			struct tensor bias = import_bias(importer, names->qkv[0]);

			weight = import_third(importer, weight, i);
			parts[i] =
				builder_linear(builder, x, weight, import_third(importer, bias, i));
		}
	}
	x = builder_attention(builder, parts[0], parts[1], parts[2], heads);
	return import_linear(importer, x, names->projection);
}

static int add_residual(struct importer *importer, int trunk, int branch, const char *scale)
{
	if (scale && import_peek(importer, scale, "")) {
		struct tensor parameters[NODE_PARAMETERS] = { import_tensor(importer, scale, "") };

		branch = builder_by_channel(&importer->builder, OP_SCALE, branch, parameters, 0);
	}
	return builder_add(&importer->builder, branch, trunk);
}

int import_perceptron(struct importer *importer, int x, const struct vit_names *names)
{
	int branch = import_norm(importer, OP_LAYER_NORM, x, names->norm2);

	branch = import_linear(importer, branch, names->expand);
	if (names->tanh_gelu)
		branch = builder_curve(&importer->builder, CURVE_TANH_GELU, branch);
	else
		branch = builder_activation(&importer->builder, OP_GELU, branch);
	return add_residual(importer, x, import_linear(importer, branch, names->contract),
			    names->scale2);
}

int import_blocks(struct importer *importer, int x, const struct vit_names *names, const char *root)
{
	for (int index = 0;; index++) {
		int branch;

		import_scope(importer, "%s%s.%d.", root, names->blocks, index);
		if (!import_peek(importer, names->norm1, ".weight"))
			return x;
		builder_block(&importer->builder, "blocks.%d", index);
		branch = import_norm(importer, OP_LAYER_NORM, x, names->norm1);
		branch = add_attention(importer, branch, names);
		x = add_residual(importer, x, branch, names->scale1);
		x = import_perceptron(importer, x, names);
	}
}

int import_vit(struct importer *importer)
{
	const struct vit_names *names = &timm_names;
	const char *root;
	int x;

	if (!importer->config->timm)
		names = importer->config->architecture == ARCHITECTURE_VIT ? &vit_names :
									     &dinov2_names;
	root = import_peek(importer, names->token, "") ? "" : names->root;

	import_scope(importer, "%s", root);
	x = add_embedding(importer, names);
	x = import_blocks(importer, x, names, root);

	/* The norm treats each token alone, so only the one that is kept needs it. */
	import_scope(importer, "%s", root);
	builder_block(&importer->builder, "norm");
	x = builder_first_token(&importer->builder, x);
	return import_norm(importer, OP_LAYER_NORM, x, names->norm);
}
