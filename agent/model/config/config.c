// SPDX-License-Identifier: MIT
/* Which architecture a config.json describes, and the settings that its tensors do not show. */
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "model/config/json_fields.h"

#define SUPPORTED "SigLIP, ResNet, ResNeXt, ViT and DINOv2 are"
#define SHARD_LIMIT 256

static int expect_string(json_t *object, const char *key, const char *wanted, struct error *err)
{
	const char *value = string_or(object, key, wanted);

	if (strcmp(value, wanted) != 0)
		return unsupported(err, "%s '%s' is not supported, only '%s'", key, value, wanted);
	return 0;
}

/* A variant is left out if it differs from these in a way that no tensor shows. */
static const struct {
	const char *pattern;
	enum architecture architecture;
	int heads;
} timm_architectures[] = {
	{ "?(wide_)resnet+([0-9])?([cdst]|_2)", ARCHITECTURE_RESNET },
	{ "resnext+([0-9])?(d)_+([0-9])x+([0-9])d", ARCHITECTURE_RESNET },
	{ "@(vit|deit)_@(tiny|small|base|large)_patch+([0-9])_+([0-9])", ARCHITECTURE_VIT },
	{ "vit_huge_patch14_224", ARCHITECTURE_VIT, 16 },
	{ "vit_@(small|base|large)_patch14_dinov2", ARCHITECTURE_DINOV2 },
};

static int parse_timm_arguments(struct model_config *config, json_t *arguments, struct error *err)
{
	/* Each of these is either checked by name, or revealed by the tensors' shapes. */
	static const char harmless[] =
		"@(num_heads|num_classes|depth|embed_dim|mlp_ratio|img_size|"
		"global_pool|patch_size|layers|channels|cardinality|base_width|"
		"in_chans|stem_width|init_values|*drop*_rate)";
	const char *key;
	json_t *value;

	json_object_foreach(arguments, key, value)
		if (fnmatch(harmless, key, FNM_EXTMATCH))
			return unsupported(err, "the model argument '%s' is not supported", key);
	if (json_object_get(arguments, "embed_dim") && !json_object_get(arguments, "num_heads"))
		return unsupported(err, "model_args must give num_heads along with embed_dim");
	config->attention_heads =
		to_size(number_or(arguments, "num_heads", config->attention_heads));
	return 0;
}

static int parse_timm(struct model_config *config, json_t *root, struct error *err)
{
	json_t *settings = json_object_get(root, "pretrained_cfg") ?: root;
	json_t *arguments = json_object_get(root, "model_args");
	const char *pooling;
	size_t i = 0;
	int ret;

	while (fnmatch(timm_architectures[i].pattern, config->name, FNM_EXTMATCH))
		if (++i == ARRAY_SIZE(timm_architectures))
			return unsupported(err,
					   "the architecture '%s' is not supported; " SUPPORTED,
					   config->name);
	config->architecture = timm_architectures[i].architecture;
	config->attention_heads = timm_architectures[i].heads;
	config->norm_epsilon = config->architecture == ARCHITECTURE_RESNET ? 1e-5f : 1e-6f;
	pooling = config->architecture == ARCHITECTURE_RESNET ? "avg" : "token";
	ret = expect_string(root, "global_pool", pooling, err);
	if (ret)
		return ret;
	ret = expect_string(arguments, "global_pool", pooling, err);
	if (ret)
		return ret;
	ret = parse_timm_arguments(config, arguments, err);
	if (ret)
		return ret;
	ret = config_read_timm_preprocess(&config->preprocess, settings, "bicubic", err);
	if (ret)
		return ret;
	return config_read_classes(config, root, true, err);
}

/* A tower's @settings may be NULL: transformers leaves out whatever has its default value. */
static int parse_siglip_tower(int *heads, float *norm_epsilon, json_t *settings, struct error *err)
{
	double epsilon = number_or(settings, "layer_norm_eps", 1e-6);
	int ret = config_check_types(settings, err);

	if (ret)
		return ret;
	if (epsilon <= 0 || epsilon > 1)
		return error_set(err, -EINVAL, "layer_norm_eps must be above 0 and at most 1");
	*norm_epsilon = (float)epsilon;
	*heads = to_size(number_or(settings, "num_attention_heads", 12));
	return expect_string(settings, "hidden_act", "gelu_pytorch_tanh", err);
}

static int parse_siglip(struct model_config *config, json_t *root, struct error *err)
{
	int ret;

	if (!strcmp(config->name, "siglip2"))
		return unsupported(err,
				   "SigLIP 2's NaFlex models are not supported, only those with a "
				   "fixed input size");
	config->architecture = ARCHITECTURE_SIGLIP;
	ret = parse_siglip_tower(&config->attention_heads, &config->norm_epsilon,
				 json_object_get(root, "vision_config"), err);
	if (ret)
		return ret;
	return parse_siglip_tower(&config->text_attention_heads, &config->text_norm_epsilon,
				  json_object_get(root, "text_config"), err);
}

static int parse_transformers(struct model_config *config, json_t *root, struct error *err)
{
	bool vit = !strcmp(config->name, "vit");
	double epsilon = 1e-5;
	int ret;

	if (!strcmp(config->name, "resnet")) {
		config->architecture = ARCHITECTURE_RESNET;
		config->stride_first_stage = flag_or(root, "downsample_in_first_stage", false);
		config->stride_first_layer = flag_or(root, "downsample_in_bottleneck", false);
	} else if (vit || !strcmp(config->name, "dinov2")) {
		config->architecture = vit ? ARCHITECTURE_VIT : ARCHITECTURE_DINOV2;
		config->attention_heads = to_size(number_or(root, "num_attention_heads", 12));
		epsilon = number_or(root, "layer_norm_eps", vit ? 1e-12 : 1e-6);
	} else {
		return unsupported(err, "the architecture '%s' is not supported; " SUPPORTED,
				   config->name);
	}
	if (flag_or(root, "use_swiglu_ffn", false))
		return unsupported(err, "SwiGLU layers (use_swiglu_ffn) are not supported");
	if (epsilon <= 0 || epsilon > 1)
		return error_set(err, -EINVAL, "layer_norm_eps must be above 0 and at most 1");
	config->norm_epsilon = (float)epsilon;
	ret = expect_string(root, "hidden_act",
			    config->architecture == ARCHITECTURE_RESNET ? "relu" : "gelu", err);
	if (ret)
		return ret;
	return config_read_classes(config, root, false, err);
}

int config_parse(struct model_config *config, const char *text, size_t size, struct error *err)
{
	json_t *root;
	int ret;

	*config = (struct model_config){ 0 };
	ret = config_load_object(&root, text, size, err);
	if (ret)
		goto out;
	ret = config_read_problem_type(config, root, err);
	if (ret)
		goto out;
	config->timm = json_object_get(root, "architecture");
	text_copy(config->name, string_or(root, config->timm ? "architecture" : "model_type", ""));
	if (!*config->name)
		ret = error_set(err, -EINVAL, "it gives neither a model_type nor an architecture");
	else if (config->timm)
		ret = parse_timm(config, root, err);
	else if (!fnmatch("siglip?(2)", config->name, FNM_EXTMATCH))
		ret = parse_siglip(config, root, err);
	else
		ret = parse_transformers(config, root, err);
out:
	json_decref(root);
	return ret;
}

/* A name becomes a path and a part of a URL, so only a plain one is taken. */
int config_parse_shards(struct word_list *shards, const char *text, size_t size, struct error *err)
{
	const char *tensor;
	json_t *root, *file;
	int ret = config_load_object(&root, text, size, err);

	json_object_foreach(json_object_get(root, "weight_map"), tensor, file) {
		const char *name = json_string_value(file) ?: "";

		if (ret || word_list_has(shards, name))
			continue;
		if (strlen(name) > NAME_MAX ||
		    fnmatch("[[:alnum:]]*([[:alnum:]_.-]).safetensors", name, FNM_EXTMATCH))
			ret = error_set(err, -EINVAL,
					"the tensor %.100s is not in a safetensors file beside it",
					tensor);
		else if (shards->count == SHARD_LIMIT)
			ret = unsupported(err, "it names over %d files", SHARD_LIMIT);
		else
			ret = word_list_add_copy(shards, name, err);
	}
	json_decref(root);
	if (!ret && !shards->count)
		return error_set(err, -EINVAL, "it has no weight_map");
	word_list_sort(shards);
	return ret;
}
