/* SPDX-License-Identifier: MIT */
/* What a model's JSON files say about it, in the dialects of timm and of transformers. */
#pragma once

#include "base/error.h"
#include "base/photo.h"
#include "base/preprocess.h"
#include "base/word_list.h"
#include "kernels/shapes.h"

#define CONFIG_FILE "config.json"
#define PREPROCESSOR_FILE "preprocessor_config.json"
#define WEIGHTS_FILE "model.safetensors"
#define SHARD_INDEX_FILE WEIGHTS_FILE ".index.json" /* in its place, if the weights are sharded */

/* An image-text model has one of these two. */
#define GEMMA_TOKENIZER_FILE "tokenizer.model"
#define SIGLIP_TOKENIZER_FILE "spiece.model"

/* The most bytes that a model may take apart from its weights: its JSON, index or graph. */
#define MODEL_HEADER_LIMIT (100 * MIB)
#define INPUT_SIDE_LIMIT 4096

/* Each has an importer in model/safetensors/. */
enum architecture {
	ARCHITECTURE_RESNET,
	ARCHITECTURE_VIT,
	ARCHITECTURE_DINOV2,
	ARCHITECTURE_SIGLIP,
};

struct model_config {
	enum architecture architecture;
	bool timm; /* else transformers; this decides the tensors' names */
	char name[64]; /* of the architecture */
	struct preprocess preprocess;
	bool describes_input; /* false if @preprocess is only assumed */

	/* Settings that cannot be told from the tensors' shapes. */
	bool stride_first_stage, stride_first_layer;
	int attention_heads; /* 0: one for each 64 channels */
	float norm_epsilon;
	int text_attention_heads; /* these two are of an image-text model's text tower */
	float text_norm_epsilon;

	struct class_name *classes; /* NULL if the files name none */
	size_t class_count;
	bool listed; /* the classes come from --class-names */
	bool multi_label; /* by problem_type */
};

static inline bool config_has_text(const struct model_config *config)
{
	return config->architecture == ARCHITECTURE_SIGLIP;
}

static inline struct shape config_input_shape(const struct model_config *config)
{
	return (struct shape){ .height = config->preprocess.height,
			       .width = config->preprocess.width,
			       .channels = 3 };
}

typedef int config_parser(struct model_config *config, const char *text, size_t size,
			  struct error *err);

/* Parse config.json. On failure too, the caller releases @config. */
int config_parse(struct model_config *config, const char *text, size_t size, struct error *err);

/* Add preprocessor_config.json, which every transformers model needs. */
int config_parse_preprocessor(struct model_config *config, const char *text, size_t size,
			      struct error *err);

/* Add copies of the file names in a SHARD_INDEX_FILE to @shards: sorted, and each once. */
int config_parse_shards(struct word_list *shards, const char *text, size_t size, struct error *err);

/* Start the configuration of an ONNX model, with ImageNet's usual preprocessing for that size. */
void config_assume(struct model_config *config, int height, int width);

/* Replace the classes with a list of names: one a line, or in JSON. */
config_parser config_parse_names;

int config_set_interpolation(struct preprocess *preprocess, const char *name, struct error *err);
int config_check_preprocess(const struct preprocess *preprocess, struct error *err);

/* Make sure that there are names for a classifier's @count classes. */
int config_name_classes(struct model_config *config, size_t count, struct error *err);

/* Whether a classifier of @class_count classes gives each its own sigmoid. */
bool config_is_multi_label(const struct model_config *config, size_t class_count);

void config_release(struct model_config *config);
