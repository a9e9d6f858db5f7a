// SPDX-License-Identifier: MIT
/* One JSON object serves as both of a model's configuration files. */
#include "tests/fuzz/fuzz.h"

#include "image/scaler.h"
#include "model/config.h"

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
	return 0;
}
