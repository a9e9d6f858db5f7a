// SPDX-License-Identifier: MIT
#include "model/onnx/sidecar_files.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/config/json_fields.h"

#define USUAL_SIDE 224

/* In a file that a user wrote, a misspelt key must be an error, and not give the default. */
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

static int read_sidecar(struct model_config *config, json_t *root, struct error *err)
{
	json_t *settings = json_object_get(root, "pretrained_cfg") ?: root;
	const char *type = string_or(root, "model_type", NULL);
	bool from_timm = settings != root || json_object_get(root, "architecture");
	int ret = config_read_problem_type(config, root, err);

	if (ret)
		return ret;
	text_copy(config->name, string_or(root, "architecture", type ?: config->name));
	if (type && !from_timm) {
		/* The architecture only chooses the image processor, if no file names one. */
		if (strcmp(type, "resnet") != 0)
			config->architecture =
				strcmp(type, "dinov2") ? ARCHITECTURE_VIT : ARCHITECTURE_DINOV2;
		return config_read_classes(config, root, false, err);
	}
	config->describes_input = from_timm;
	ret = from_timm ? 0 : check_own_keys(config, root, err);
	if (ret)
		return ret;
	ret = config_read_timm_preprocess(&config->preprocess, settings,
					  from_timm ? "bicubic" : "bilinear", err);
	if (ret)
		return ret;
	return config_read_classes(config, root, true, err);
}

int config_parse_sidecar(struct model_config *config, const char *text, size_t size,
			 struct error *err)
{
	json_t *root;
	int ret = config_load_object(&root, text, size, err);

	if (!ret)
		ret = read_sidecar(config, root, err);
	json_decref(root);
	return ret;
}

static int load(struct model_config *config, const char *path, config_parser *parse,
		struct error *err)
{
	size_t size;
	char *text;
	int ret = file_load(path, MODEL_HEADER_LIMIT, &text, &size, err);

	if (ret)
		return ret;
	ret = parse(config, text, size, err);
	free(text);
	return ret ? error_wrap(err, ret, "%s", path) : 0;
}

/* Load the file named by @length bytes of @model and then @rest. Returns 1 if it does not exist. */
static int load_beside(struct model_config *config, const char *model, int length, const char *rest,
		       config_parser *parse, struct error *err)
{
	char path[PATH_MAX];
	int ret = path_format(path, err, "%.*s%s", length, model, rest);

	if (ret)
		return ret;
	if (access(path, F_OK) && errno == ENOENT)
		return 1;
	return load(config, path, parse, err);
}

/* A file of the model's own name comes first, so that several models can share a folder. */
int sidecar_read_files(struct model_config *config, const char *model, struct shape fixed,
		       struct error *err)
{
	int stem = (int)(path_extension(model) - model), folder = (int)(path_name(model) - model);
	int height = fixed.height ?: USUAL_SIDE;
	int width = fixed.width ?: USUAL_SIDE;
	int ret;

	config_assume(config, height, width);
	ret = load_beside(config, model, stem, "json", config_parse_sidecar, err);
	if (ret > 0)
		ret = load_beside(config, model, folder, CONFIG_FILE, config_parse_sidecar, err);
	if (ret >= 0 && !config->describes_input)
		ret = load_beside(config, model, folder, PREPROCESSOR_FILE,
				  config_parse_preprocessor, err);
	return MIN(ret, 0);
}

/* When the input's size changes, the same fraction of the photo is still cropped away. */
static int rescale(int resize, int from, int to)
{
	return (int)((int64_t)resize * to / from);
}

int sidecar_load(struct model_config *config, const char *path, const struct onnx_options *options,
		 struct shape fixed, struct error *err)
{
	struct preprocess *input = &config->preprocess, before;
	bool overridden = false;
	int ret;

	ret = sidecar_read_files(config, path, fixed, err);
	if (!ret && options->texts[ONNX_CLASS_NAMES])
		ret = load(config, options->texts[ONNX_CLASS_NAMES], config_parse_names, err);
	before = *input;
	if (ret)
		return ret;
	ret = onnx_options_apply(options, input, err);
	if (ret)
		return ret;
	if (!options->texts[ONNX_RESIZE]) {
		input->resize_height = rescale(before.resize_height, before.height, input->height);
		input->resize_width = rescale(before.resize_width, before.width, input->width);
	}
	if ((fixed.height && fixed.height != input->height) ||
	    (fixed.width && fixed.width != input->width))
		return error_set(err, -EINVAL,
				 "%s takes pictures of %dx%d, but its configuration or "
				 "--input-size says %dx%d",
				 path, fixed.height, fixed.width, input->height, input->width);
	ret = config_check_preprocess(input, err);
	if (ret)
		return error_wrap(err, ret, "%s", path);

	for (enum onnx_option option = ONNX_RESIZE; option <= ONNX_DEVIATION; option++)
		overridden |= options->texts[option] != NULL;
	if (!config->describes_input && !overridden)
		log_note("nothing says how %s wants its pictures: assuming ImageNet's usual "
			 "preprocessing (see --mean, --deviation and --resize)",
			 path_name(path));
	return 0;
}
