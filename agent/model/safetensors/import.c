// SPDX-License-Identifier: MIT
#include "model/safetensors/import.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>

#define NAME_SIZE 256
#define IMAGE_TENSORS \
	"!(*.num_batches_tracked|*mask_token|?(vit.)pooler.*|text_model.*|logit_scale|logit_bias)"

void import_scope(struct importer *importer, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(importer->scope, sizeof(importer->scope), format, args);
	va_end(args);
}

/* NULL if there is none. Either way, @name gets the whole name. */
static struct safetensors_entry *find(char name[NAME_SIZE], const struct importer *importer,
				      const char *layer, const char *suffix)
{
	snprintf(name, NAME_SIZE, "%s%s%s", importer->scope, layer, suffix);
	return safetensors_find(importer->weights, name);
}

const struct tensor *import_peek(const struct importer *importer, const char *layer,
				 const char *suffix)
{
	char name[NAME_SIZE];
	const struct safetensors_entry *entry = find(name, importer, layer, suffix);

	return entry && !importer->builder.status ? &entry->tensor : NULL;
}

struct tensor import_tensor(struct importer *importer, const char *layer, const char *suffix)
{
	char name[NAME_SIZE];
	struct safetensors_entry *entry = find(name, importer, layer, suffix);

	if (!entry) {
		builder_fail(&importer->builder, "the tensor %s is missing", name);
		return (struct tensor){ 0 };
	}
	entry->taken = true;
	if (entry->tensor.type == TENSOR_OTHER)
		builder_fail(&importer->builder,
			     "the tensor %s is not of a supported type (F32, F16 or BF16)", name);
	return importer->builder.status ? (struct tensor){ 0 } : entry->tensor;
}

struct tensor import_bias(struct importer *importer, const char *layer)
{
	if (!import_peek(importer, layer, ".bias"))
		return (struct tensor){ 0 };
	return import_tensor(importer, layer, ".bias");
}

int import_linear(struct importer *importer, int input, const char *layer)
{
	struct tensor weight = import_tensor(importer, layer, ".weight");

	return builder_linear(&importer->builder, input, weight, import_bias(importer, layer));
}

int import_norm(struct importer *importer, enum operator_kind op, int input, const char *layer)
{
	static const char *const suffixes[] = { ".weight", ".bias", ".running_mean",
						".running_var" };
	struct tensor parameters[NODE_PARAMETERS] = { 0 };

	for (int i = 0; i <= (op == OP_BATCH_NORM ? PARAMETER_VARIANCE : PARAMETER_BIAS); i++)
		parameters[i] = import_tensor(importer, layer, suffixes[i]);
	return builder_by_channel(&importer->builder, op, input, parameters,
				  importer->norm_epsilon);
}

static void import_classifier(struct importer *importer, int features)
{
	static const char *const names[] = { "fc", "head", "classifier", "classifier.1" };

	import_scope(importer, "%s", "");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const struct tensor *weight = import_peek(importer, names[i], ".weight");

		if (!weight)
			continue;
		if (weight->dims[1] == 2 * builder_shape(&importer->builder, features).channels)
			builder_fail(&importer->builder,
				     "a classifier that also reads the mean of the patches is not "
				     "supported");
		builder_block(&importer->builder, "head");
		import_linear(importer, features, names[i]);
		return;
	}
}

/* A tensor that is left over belongs to an unknown layer, so results would be wrong. */
int import_finish(struct importer *importer, const char *pattern)
{
	for (size_t i = 0; i < importer->weights->count; i++) {
		const struct safetensors_entry *entry = &importer->weights->entries[i];

		if (!entry->taken && !fnmatch(pattern, entry->tensor.name, FNM_EXTMATCH))
			builder_fail(&importer->builder,
				     "the layer of the tensor %s is not supported",
				     entry->tensor.name);
	}
	return importer->builder.status;
}

int import_graph(struct graph *graph, struct safetensors *weights,
		 const struct model_config *config, struct error *err)
{
	struct importer importer = { .weights = weights,
				     .config = config,
				     .norm_epsilon = config->norm_epsilon,
				     .attention_heads = config->attention_heads };
	int features;

	builder_start(&importer.builder, graph, config_input_shape(config), err);
	if (config->architecture == ARCHITECTURE_RESNET)
		features = import_resnet(&importer);
	else if (config->architecture == ARCHITECTURE_SIGLIP)
		features = import_siglip(&importer);
	else
		features = import_vit(&importer);
	if (!config_has_text(config))
		import_classifier(&importer, features);
	return import_finish(&importer, IMAGE_TENSORS);
}
