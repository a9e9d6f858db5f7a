// SPDX-License-Identifier: MIT
#include "model/config/config.h"

#include <ctype.h>
#include <fnmatch.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "model/config/imagenet.h"

#define SUPPORTED "ResNet, ResNeXt, ViT and DINOv2 are"

#define unsupported(err, ...) error_set(err, -ENOTSUP, __VA_ARGS__)

static const char *string_or(json_t *object, const char *key, const char *fallback)
{
	return json_string_value(json_object_get(object, key)) ?: fallback;
}

static double number_or(json_t *object, const char *key, double fallback)
{
	json_t *value = json_object_get(object, key);

	return json_is_number(value) ? json_number_value(value) : fallback;
}

static bool flag_or(json_t *object, const char *key, bool fallback)
{
	json_t *value = json_object_get(object, key);

	return json_is_boolean(value) ? json_is_true(value) : fallback;
}

/* Anything out of range becomes -1, for the checks further on to refuse. */
static int to_size(double value)
{
	return value >= 0 && value <= INPUT_SIDE_LIMIT ? (int)value : -1;
}

/* A value of the wrong type must not pass for an absent one, and so for the default. */
static int check_types(json_t *object, struct error *err)
{
	static const struct {
		const char *keys, *kind;
		unsigned int types;
	} rules[] = {
		{ "@(crop_pct|resample|rescale_factor|layer_norm_eps|num_attention_heads|num_heads|"
		  "width|height|shortest_edge)",
		  "a number", 1 << JSON_INTEGER | 1 << JSON_REAL },
		{ "@(interpolation|crop_mode|global_pool|hidden_act|image_processor_type|feature_"
		  "extractor_type|problem_type)",
		  "text", 1 << JSON_STRING },
		{ "@(do_*|downsample_in_*|use_swiglu_ffn)", "true or false",
		  1 << JSON_TRUE | 1 << JSON_FALSE },
		{ "@(size|crop_size)", "a number or an object",
		  1 << JSON_INTEGER | 1 << JSON_REAL | 1 << JSON_OBJECT },
		{ "@(label_names|id2label)", "a list or an object",
		  1 << JSON_ARRAY | 1 << JSON_OBJECT },
		{ "@(pretrained_cfg|model_args)", "an object", 1 << JSON_OBJECT },
	};
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value)
		for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
			if (!json_is_null(value) && !(rules[i].types >> json_typeof(value) & 1) &&
			    !fnmatch(rules[i].keys, key, FNM_EXTMATCH))
				return error_set(err, -EINVAL, "%s must be %s", key, rules[i].kind);
	return 0;
}

static int expect_string(json_t *object, const char *key, const char *wanted, struct error *err)
{
	const char *value = string_or(object, key, wanted);

	if (strcmp(value, wanted) != 0)
		return unsupported(err, "%s '%s' is not supported, only '%s'", key, value, wanted);
	return 0;
}

static void read_colours(float colours[3], json_t *value, const float fallback[3])
{
	for (int i = 0; i < 3; i++) {
		json_t *colour = json_is_array(value) ? json_array_get(value, i) : value;

		colours[i] = value ? NAN : fallback[i];
		if (json_is_number(colour) && fabs(json_number_value(colour)) < 1000)
			colours[i] = (float)json_number_value(colour);
	}
}

static const float imagenet_mean[] = { 0.485f, 0.456f, 0.406f };
static const float imagenet_deviation[] = { 0.229f, 0.224f, 0.225f };
static const float one_half[] = { 0.5f, 0.5f, 0.5f };

int config_check_preprocess(const struct preprocess *preprocess, struct error *err)
{
	if (preprocess->width < 1 || preprocess->height < 1)
		return error_set(err, -EINVAL, "the input size must be from 1 to %d",
				 INPUT_SIDE_LIMIT);
	if (preprocess->resize_width < preprocess->width ||
	    preprocess->resize_height < preprocess->height)
		return unsupported(err,
				   "the size before cropping must be from the input size to %d",
				   INPUT_SIDE_LIMIT);
	for (int i = 0; i < 3; i++)
		if (isnan(preprocess->mean[i]) || !(preprocess->deviation[i] > 1e-6))
			return error_set(err, -EINVAL,
					 "the mean and deviation must be three numbers each, the "
					 "deviations above zero");
	return 0;
}

int config_set_interpolation(struct preprocess *preprocess, const char *name, struct error *err)
{
	for (int i = INTERPOLATION_BILINEAR; i <= INTERPOLATION_LANCZOS; i++) {
		preprocess->interpolation = i;
		if (!strcmp(name, interpolation_name(i)))
			return 0;
	}
	return unsupported(err, "interpolation '%s' is not bilinear, bicubic or lanczos", name);
}

static int allocate_classes(struct model_config *config, size_t count, struct error *err)
{
	if (count > CLASS_LIMIT)
		return error_set(err, -EFBIG, "%s classes is over the limit of %s",
				 text_number(count), text_number(CLASS_LIMIT));
	class_names_free(config->classes, config->class_count);
	config->classes = calloc(count + 1, sizeof(*config->classes));
	config->class_count = config->classes ? count : 0;
	return config->classes ? 0 : error_memory(err);
}

/* @text is one name, a list of synonyms, or a WordNet number such as "n02123045". */
static int name_class(struct model_config *config, size_t index, const char *text,
		      struct error *err)
{
	const struct imagenet_class *known = imagenet_find(text, index);
	struct class_name *class = &config->classes[index];

	if (strlen(text) > LABEL_LENGTH_LIMIT)
		return error_set(err, -EFBIG, "the name of class %zu is over the limit of %s bytes",
				 index, text_number(LABEL_LENGTH_LIMIT));
	if (known) {
		text = known->names;
		class->synset = known->synset;
	}
	/* Elsewhere than in ImageNet, a comma may well be part of the name. */
	class->name = known ? strndup(text, strcspn(text, ",")) : strdup(text);
	class->synonyms = strdup(text);
	return class->name && class->synonyms ? 0 : error_memory(err);
}

/* @names is an array, or an object with the indices as its keys. */
static int read_classes(struct model_config *config, json_t *names, struct error *err)
{
	size_t count = json_array_size(names) + json_object_size(names);
	int ret = count ? allocate_classes(config, count, err) : 0;

	for (size_t i = 0; !ret && i < count; i++) {
		const char *name;
		char key[24];

		snprintf(key, sizeof(key), "%zu", i);
		name = string_or(names, key, json_string_value(json_array_get(names, i)));
		if (!name)
			return error_set(err, -EINVAL, "class %zu has no name", i);
		ret = name_class(config, i, name, err);
	}
	return ret;
}

int config_name_classes(struct model_config *config, size_t count, struct error *err)
{
	int ret;

	if (config->class_count == count)
		return 0;
	if (config->classes)
		return error_set(err, -EINVAL, "%s names %zu classes, but the classifier has %zu",
				 config->listed ? "the list" : "config.json", config->class_count,
				 count);
	ret = allocate_classes(config, count, err);
	for (size_t i = 0; !ret && i < count; i++) {
		char number[32];

		/* By timm's convention, a thousand unnamed classes are ImageNet's. */
		snprintf(number, sizeof(number), "class %zu", i);
		ret = name_class(config, i,
				 config->timm && count == IMAGENET_CLASSES ?
					 imagenet_classes[i].names :
					 number,
				 err);
	}
	return ret;
}

static int parse_timm_preprocess(struct preprocess *preprocess, json_t *settings,
				 const char *filter, struct error *err)
{
	const char *mode = string_or(settings, "crop_mode", "center");
	json_t *size = json_object_get(settings, "input_size");
	double kept = number_or(settings, "crop_pct", 0.875);
	int ret;

	if ((size || !preprocess->width) && json_number_value(json_array_get(size, 0)) != 3)
		return unsupported(err,
				   "input_size must be three numbers: 3, the height and the width");
	if (strcmp(mode, "center") != 0 && strcmp(mode, "squash") != 0)
		return unsupported(err, "crop_mode '%s' is not supported", mode);
	preprocess->fit = strcmp(mode, "squash") ? FIT_CROP : FIT_SQUASH;
	if (size) {
		preprocess->height = to_size(json_number_value(json_array_get(size, 1)));
		preprocess->width = to_size(json_number_value(json_array_get(size, 2)));
	}
	preprocess->resize_height = to_size(kept > 0 ? preprocess->height / kept : 0);
	preprocess->resize_width = to_size(kept > 0 ? preprocess->width / kept : 0);
	preprocess->centre_to_even = true;
	read_colours(preprocess->mean, json_object_get(settings, "mean"), imagenet_mean);
	read_colours(preprocess->deviation, json_object_get(settings, "std"), imagenet_deviation);
	ret = config_set_interpolation(preprocess, string_or(settings, "interpolation", filter),
				       err);
	if (ret)
		return ret;
	return config_check_preprocess(preprocess, err);
}

/* Variants that differ only in ways that no tensor shows are left out of this list. */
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
	ret = parse_timm_preprocess(&config->preprocess, settings, "bicubic", err);
	if (ret)
		return ret;
	return read_classes(config,
			    json_object_get(root, "label_names") ?:
				    json_object_get(settings, "label_names"),
			    err);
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
	return read_classes(config, json_object_get(root, "id2label"), err);
}

static int parse_problem_type(struct model_config *config, json_t *root, struct error *err)
{
	const char *type = string_or(root, "problem_type", "single_label_classification");

	if (fnmatch("@(@(single|multi)_label_classification|regression)", type, FNM_EXTMATCH))
		return unsupported(err,
				   "problem_type '%s' is none of single_label_classification, "
				   "multi_label_classification and regression",
				   type);
	config->multi_label = !strcmp(type, "multi_label_classification");
	return 0;
}

/* A softmax over one class would always give 1. */
bool config_is_multi_label(const struct model_config *config, size_t class_count)
{
	return config->multi_label || class_count == 1;
}

static size_t byte_order_mark_size(const char *text, size_t size)
{
	return size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
}

static int load_json(json_t **root, const char *text, size_t size, struct error *err)
{
	size_t skip = byte_order_mark_size(text, size);
	json_error_t problem;

	*root = json_loadb(text + skip, size - skip, 0, &problem);
	if (!*root)
		return error_set(err, -EINVAL, "not valid UTF-8 JSON: line %d: %s", problem.line,
				 problem.text);
	return 0;
}

static int load_object(json_t **root, const char *text, size_t size, struct error *err)
{
	int ret = load_json(root, text, size, err);

	if (ret)
		return ret;
	if (!json_is_object(*root))
		return error_set(err, -EINVAL, "not a JSON object");
	ret = check_types(*root, err);
	if (ret)
		return ret;
	ret = check_types(json_object_get(*root, "pretrained_cfg"), err);
	if (ret)
		return ret;
	ret = check_types(json_object_get(*root, "model_args"), err);
	if (ret)
		return ret;
	ret = check_types(json_object_get(*root, "size"), err);
	if (ret)
		return ret;
	return check_types(json_object_get(*root, "crop_size"), err);
}

int config_parse(struct model_config *config, const char *text, size_t size, struct error *err)
{
	json_t *root;
	int ret;

	*config = (struct model_config){ 0 };
	ret = load_object(&root, text, size, err);
	if (!ret)
		ret = parse_problem_type(config, root, err);
	if (!ret) {
		config->timm = json_object_get(root, "architecture");
		text_copy(config->name,
			  string_or(root, config->timm ? "architecture" : "model_type", ""));
		if (!*config->name)
			ret = error_set(err, -EINVAL,
					"it gives neither a model_type nor an architecture");
		else
			ret = config->timm ? parse_timm(config, root, err) :
					     parse_transformers(config, root, err);
	}
	json_decref(root);
	return ret;
}

/* A size is a bare number, {"shortest_edge": N} or {"width": N, "height": N}. */
static void read_size(json_t *size, double fallback, int *width, int *height)
{
	double side = json_is_number(size) ? json_number_value(size) : fallback;

	side = number_or(size, "shortest_edge", side);
	*width = to_size(number_or(size, "width", side));
	*height = to_size(number_or(size, "height", side));
}

static int parse_geometry(struct preprocess *preprocess, json_t *root, const char *processor,
			  struct error *err)
{
	json_t *size = json_object_get(root, "size");
	double kept = number_or(root, "crop_pct", 0.875);

	read_size(size, 224, &preprocess->resize_width, &preprocess->resize_height);
	preprocess->width = preprocess->resize_width;
	preprocess->height = preprocess->resize_height;
	preprocess->fit = json_object_get(size, "shortest_edge") ? FIT_CROP : FIT_SQUASH;

	if (!strncmp(processor, "ConvNext", strlen("ConvNext"))) {
		/* This processor stops cropping at 384 pixels. */
		preprocess->fit = preprocess->width < 384 ? FIT_CROP : FIT_SQUASH;
		if (preprocess->fit == FIT_CROP) {
			preprocess->resize_width = to_size(kept > 0 ? preprocess->width / kept : 0);
			preprocess->resize_height = preprocess->resize_width;
		}
	} else if (!strncmp(processor, "Bit", strlen("Bit"))) {
		if (!json_object_get(size, "width"))
			preprocess->fit = FIT_CROP;
		if (flag_or(root, "do_center_crop", true))
			read_size(json_object_get(root, "crop_size"), 224, &preprocess->width,
				  &preprocess->height);
	} else if (strncmp(processor, "ViT", strlen("ViT")) != 0) {
		return unsupported(err, "the image processor '%s' is not supported", processor);
	}
	return 0;
}

static int parse_preprocessor(struct model_config *config, json_t *root, struct error *err)
{
	static const char *const usual_processors[] = {
		[ARCHITECTURE_RESNET] = "ConvNext",
		[ARCHITECTURE_VIT] = "ViT",
		[ARCHITECTURE_DINOV2] = "Bit",
	};
	static const char *const pillow_filters[] = { "nearest", "lanczos", "bilinear", "bicubic" };
	const char *processor = string_or(
		root, "image_processor_type",
		string_or(root, "feature_extractor_type", usual_processors[config->architecture]));
	size_t filter = to_size(number_or(root, "resample", strncmp(processor, "ViT", 3) ? 3 : 2));
	struct preprocess *preprocess = &config->preprocess;
	int ret;

	if (!flag_or(root, "do_resize", true) || !flag_or(root, "do_rescale", true) ||
	    fabs(number_or(root, "rescale_factor", 1 / 255.0) * 255 - 1) > 1e-4)
		return unsupported(err, "pictures must be resized, and rescaled by 1/255");
	read_colours(preprocess->mean, json_object_get(root, "image_mean"), one_half);
	read_colours(preprocess->deviation, json_object_get(root, "image_std"), one_half);
	for (int i = 0; i < 3 && !flag_or(root, "do_normalize", true); i++) {
		preprocess->mean[i] = 0;
		preprocess->deviation[i] = 1;
	}
	ret = config_set_interpolation(
		preprocess, filter < ARRAY_SIZE(pillow_filters) ? pillow_filters[filter] : "other",
		err);
	if (ret)
		return ret;
	config->describes_input = true;
	ret = parse_geometry(preprocess, root, processor, err);
	if (ret)
		return ret;
	return config_check_preprocess(preprocess, err);
}

int config_parse_preprocessor(struct model_config *config, const char *text, size_t size,
			      struct error *err)
{
	json_t *root;
	int ret = load_object(&root, text, size, err);

	if (!ret)
		ret = parse_preprocessor(config, root, err);
	json_decref(root);
	return ret;
}

void config_assume(struct model_config *config, int height, int width)
{
	struct preprocess *preprocess = &config->preprocess;

	*config = (struct model_config){ .timm = true, .name = "onnx" };
	*preprocess = (struct preprocess){ .width = width,
					   .height = height,
					   .resize_width = width * 8 / 7,
					   .resize_height = height * 8 / 7,
					   .fit = FIT_CROP,
					   .interpolation = INTERPOLATION_BILINEAR,
					   .centre_to_even = true };
	memcpy(preprocess->mean, imagenet_mean, sizeof(imagenet_mean));
	memcpy(preprocess->deviation, imagenet_deviation, sizeof(imagenet_deviation));
}

/* In a file that someone typed, a misspelt key must not pass for an absent one. */
static int check_own_keys(struct model_config *config, json_t *root, struct error *err)
{
	const char *key;
	json_t *value;

	json_object_foreach(root, key, value) {
		if (!fnmatch("@(input_size|crop_pct|crop_mode|interpolation|mean|std)", key,
			     FNM_EXTMATCH))
			config->describes_input = true;
		else if (fnmatch("@(label_names|problem_type)", key, FNM_EXTMATCH))
			return error_set(err, -EINVAL,
					 "the key '%s' is none of input_size, crop_pct, crop_mode, "
					 "interpolation, mean, std, label_names and problem_type",
					 key);
	}
	return 0;
}

static int parse_companion(struct model_config *config, json_t *root, struct error *err)
{
	json_t *settings = json_object_get(root, "pretrained_cfg") ?: root;
	const char *type = string_or(root, "model_type", NULL);
	bool from_timm = settings != root || json_object_get(root, "architecture");
	int ret;

	ret = parse_problem_type(config, root, err);
	if (ret)
		return ret;
	text_copy(config->name, string_or(root, "architecture", type ?: config->name));
	if (type && !from_timm) {
		/* This only chooses the image processor, should its own file not name one. */
		if (strcmp(type, "resnet") != 0)
			config->architecture =
				strcmp(type, "dinov2") ? ARCHITECTURE_VIT : ARCHITECTURE_DINOV2;
		return read_classes(config, json_object_get(root, "id2label"), err);
	}
	config->describes_input = from_timm;
	ret = from_timm ? 0 : check_own_keys(config, root, err);
	if (ret)
		return ret;
	ret = parse_timm_preprocess(&config->preprocess, settings,
				    from_timm ? "bicubic" : "bilinear", err);
	if (ret)
		return ret;
	return read_classes(config,
			    json_object_get(root, "label_names") ?:
				    json_object_get(settings, "label_names"),
			    err);
}

int config_parse_sidecar(struct model_config *config, const char *text, size_t size,
			 struct error *err)
{
	json_t *root;
	int ret = load_object(&root, text, size, err);

	if (!ret)
		ret = parse_companion(config, root, err);
	json_decref(root);
	return ret;
}

/* Blank lines name nothing. ImageNet's own list has a WordNet number before each name. */
static int split_lines(json_t *names, char *text, struct error *err)
{
	char first[sizeof("n02123045")];

	for (char *line; (line = strsep(&text, "\r\n")) && json_array_size(names) <= CLASS_LIMIT;) {
		line = text_trim(line);
		text_copy(first, line);
		if (imagenet_find(first, IMAGENET_CLASSES) &&
		    isblank((unsigned char)line[strlen(first)]))
			line = first;
		if (*line && json_array_append_new(names, json_string(line)))
			return error_set(err, -EINVAL,
					 "name %zu is not UTF-8: save the file as that",
					 json_array_size(names) + 1);
	}
	return 0;
}

int config_parse_names(struct model_config *config, const char *text, size_t size,
		       struct error *err)
{
	size_t skip = byte_order_mark_size(text, size);
	char *copy = strndup(text + skip, size - skip);
	json_t *names = NULL;
	int ret;

	if (!copy)
		return error_memory(err);
	if (strlen(copy) != size - skip) {
		ret = error_set(err, -EINVAL,
				"this is not UTF-8 text: save it as that, not as UTF-16");
	} else if (strpbrk(copy, "[{") == copy + strspn(copy, " \t\r\n")) {
		ret = load_json(&names, text, size, err);
	} else {
		names = json_array();
		ret = split_lines(names, copy, err);
	}
	if (!ret && !json_array_size(names) && !json_object_size(names))
		ret = error_set(err, -EINVAL, "it names no classes");
	if (!ret)
		ret = read_classes(config, names, err);
	config->listed = true;
	json_decref(names);
	free(copy);
	return ret;
}

void config_release(struct model_config *config)
{
	class_names_free(config->classes, config->class_count);
	config->classes = NULL;
	config->class_count = 0;
}
