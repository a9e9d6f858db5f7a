/* SPDX-License-Identifier: MIT */
/* A model that is ready to run. Any threads may share one. */
#pragma once

#include "engine/engine.h"
#include "engine/int8/calibration.h"
#include "head/head.h"
#include "image/decoder.h"
#include "infer/device.h"

enum copies_choice {
	COPIES_AUTO, /* as the catalog has this model; a new one reads them if they suit it */
	COPIES_ALWAYS,
	COPIES_NEVER,
};

#define COPIES_CHOICES "auto|always|never"

struct loaded_model {
	const struct model *model;
	struct head head; /* the model's own classifier; it may have no classes */
	struct int8_calibration calibration; /* these two stay empty unless it runs in int8 */
	struct bytes packed_calibration;
	struct device *device;
	struct gpu_engine *gpu_engine;
};

/* The best @wanted labels of its own head for @features. Returns how many there are. */
int loaded_model_classify(const struct loaded_model *loaded, struct label *labels, size_t wanted,
			  const float *features, struct error *err);
