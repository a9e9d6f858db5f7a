// SPDX-License-Identifier: MIT
#include "model/onnx/sidecar_files.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

#define USUAL_SIDE 224

/* Returns 1 if the file is @optional and is not there. */
static int load(struct model_config *config, const char *path, bool optional, config_parser *parse,
		struct error *err)
{
	size_t size;
	char *text;
	int ret;

	if (optional && access(path, F_OK) && errno == ENOENT)
		return 1;
	ret = file_load(path, MODEL_HEADER_LIMIT, &text, &size, err);
	if (ret)
		return ret;
	ret = parse(config, text, size, err);
	free(text);
	return ret ? error_wrap(err, ret, "%s", path) : 0;
}

/* A file of the model's own name comes first, so that several models can share a folder. */
int sidecar_read_files(struct model_config *config, const char *model, struct shape fixed,
		       struct error *err)
{
	int stem = (int)(path_extension(model) - model), folder = (int)(path_name(model) - model);
	char path[PATH_MAX];
	int ret;

	fixed.height = fixed.height ?: USUAL_SIDE;
	fixed.width = fixed.width ?: USUAL_SIDE;
	config_assume(config, fixed.height, fixed.width);
	ret = path_format(path, err, "%.*sjson", stem, model);
	if (!ret)
		ret = load(config, path, true, config_parse_sidecar, err);
	if (ret > 0) {
		ret = path_format(path, err, "%.*s" CONFIG_FILE, folder, model);
		if (!ret)
			ret = load(config, path, true, config_parse_sidecar, err);
	}
	if (ret >= 0 && !config->describes_input) {
		ret = path_format(path, err, "%.*s" PREPROCESSOR_FILE, folder, model);
		if (!ret)
			ret = load(config, path, true, config_parse_preprocessor, err);
	}
	return MIN(ret, 0);
}

/* A new input size keeps the share of the photo that is cropped away. */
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
		ret = load(config, options->texts[ONNX_CLASS_NAMES], false, config_parse_names,
			   err);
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
