// SPDX-License-Identifier: MIT
/* Each input is tried as both of a model's JSON files, then as the files beside an ONNX model. */
#include "tests/fuzz/fuzz.h"

#include "image/scaler.h"
#include "model/onnx/sidecar_files.h"

static void try_for_onnx(const char *text, size_t size)
{
	char *name = strndup(text, size), path[PATH_MAX];
	struct model_config config;
	struct onnx_options options;
	struct error err;

	config_assume(&config, 8, 8);
	if (!config_parse_sidecar(&config, text, size, &err))
		require(!config_check_preprocess(&config.preprocess, &err));
	if (!config_parse_names(&config, text, size, &err))
		require(config.class_count && config.classes[0].name);
	if (!onnx_options_detach(&options, path, name, &err))
		onnx_options_append(path, &options, &err);
	config_release(&config);
	free(name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct picture picture = { .orientation = 6 };
	struct model_config config;
	struct scaler scaler;
	struct error err;

	if (!config_parse(&config, (const char *)data, size, &err) &&
	    (config.timm || !config_parse_preprocessor(&config, (const char *)data, size, &err))) {
		scaler_plan(&scaler, &picture, 4000, 3, &config.preprocess);
		require(picture_fits(&picture, &config.preprocess));
		if (!config_name_classes(&config, 2, &err))
			require(strlen(config.classes[1].synonyms) <= LABEL_LENGTH_LIMIT);
	}
	config_release(&config);
	try_for_onnx((const char *)data, size);
	return 0;
}
