// SPDX-License-Identifier: MIT
/* ResNet and ResNeXt. Depths, widths and groups all follow from which tensors there are. */
#include "model/safetensors/import.h"

/* The names of a convolution and of the batch norm after it. */
struct unit {
	const char *convolution, *norm;
};

struct resnet_names {
	struct unit stem, layers[3], shortcut;
};

static const struct resnet_names timm_names = {
	.stem = { .convolution = "conv1", .norm = "bn1" },
	.layers = { { "conv1", "bn1" }, { "conv2", "bn2" }, { "conv3", "bn3" } },
	.shortcut = { .convolution = "downsample.0", .norm = "downsample.1" },
};

static const struct resnet_names transformers_names = {
	.stem = { .convolution = "embedder.embedder.convolution",
		  .norm = "embedder.embedder.normalization" },
	.layers = { { "layer.0.convolution", "layer.0.normalization" },
		    { "layer.1.convolution", "layer.1.normalization" },
		    { "layer.2.convolution", "layer.2.normalization" } },
	.shortcut = { .convolution = "shortcut.convolution", .norm = "shortcut.normalization" },
};

/* The ResNet-D changes of "Bag of Tricks" (He et al., 2019), as timm names them. */
static const struct unit deep_stem[] = {
	{ "conv1.0", "conv1.1" },
	{ "conv1.3", "conv1.4" },
	{ "conv1.6", "bn1" },
};
static const struct unit pooled_shortcut = { .convolution = "downsample.1",
					     .norm = "downsample.2" };

static bool has_unit(const struct importer *importer, const struct unit *unit)
{
	const struct tensor *weight = import_peek(importer, unit->convolution, ".weight");

	return weight && weight->rank != 1;
}

static int add_unit(struct importer *importer, int x, const struct unit *unit, int stride)
{
	struct tensor weight = import_tensor(importer, unit->convolution, ".weight");

	x = builder_convolution(&importer->builder, x, weight,
				import_bias(importer, unit->convolution), stride,
				weight.dims[2] / 2);
	return import_norm(importer, OP_BATCH_NORM, x, unit->norm);
}

static int add_relu(struct importer *importer, int x)
{
	return builder_activation(&importer->builder, OP_RELU, x);
}

static int add_stem(struct importer *importer, const struct resnet_names *names)
{
	const struct window pool = { .height = 3, .width = 3, .stride = 2, .pad_y = 1, .pad_x = 1 };
	int x = 0;

	builder_block(&importer->builder, "stem");
	if (has_unit(importer, &deep_stem[0]))
		for (size_t i = 0; i < ARRAY_SIZE(deep_stem); i++)
			x = add_relu(importer, add_unit(importer, x, &deep_stem[i], i ? 1 : 2));
	else
		x = add_relu(importer, add_unit(importer, x, &names->stem, 2));
	return builder_pool(&importer->builder, OP_MAX_POOL, x, pool, false);
}

static int add_shortcut(struct importer *importer, int x, const struct resnet_names *names,
			int stride)
{
	const struct window pool = { .height = 2, .width = 2, .stride = 2 };

	if (has_unit(importer, &names->shortcut))
		return add_unit(importer, x, &names->shortcut, stride);
	if (!has_unit(importer, &pooled_shortcut))
		return x;
	if (stride > 1)
		x = builder_pool(&importer->builder, OP_AVERAGE_POOL, x, pool, true);
	return add_unit(importer, x, &pooled_shortcut, 1);
}

static int add_residual(struct importer *importer, int x, const struct resnet_names *names,
			int stride)
{
	int layers = has_unit(importer, &names->layers[2]) ? 3 : 2;
	int strided = layers == 3 && !importer->config->stride_first_layer;
	/* The shortcut goes first, so that an engine can add the last convolution onto it. */
	int shortcut = add_shortcut(importer, x, names, stride);

	for (int i = 0; i < layers; i++) {
		x = add_unit(importer, x, &names->layers[i], i == strided ? stride : 1);
		if (i == layers - 1)
			x = builder_add(&importer->builder, x, shortcut);
		x = add_relu(importer, x);
	}
	return x;
}

static bool enter_block(struct importer *importer, const char *root, int stage, int index)
{
	if (importer->config->timm) {
		import_scope(importer, "layer%d.%d.", stage + 1, index);
		return has_unit(importer, &timm_names.layers[0]);
	}
	import_scope(importer, "%sencoder.stages.%d.layers.%d.", root, stage, index);
	return has_unit(importer, &transformers_names.layers[0]);
}

int import_resnet(struct importer *importer)
{
	const struct resnet_names *names =
		importer->config->timm ? &timm_names : &transformers_names;
	const char *root =
		importer->config->timm || has_unit(importer, &names->stem) ? "" : "resnet.";
	int x;

	import_scope(importer, "%s", root);
	x = add_stem(importer, names);
	for (int stage = 0; enter_block(importer, root, stage, 0); stage++) {
		bool strided = stage || importer->config->stride_first_stage;

		for (int index = 0; enter_block(importer, root, stage, index); index++) {
			builder_block(&importer->builder, "layer%d.%d", stage + 1, index);
			x = add_residual(importer, x, names, strided && !index ? 2 : 1);
		}
	}
	builder_block(&importer->builder, "global_pool");
	return builder_global_pool(&importer->builder, x);
}
