/* SPDX-License-Identifier: MIT */
/* An ONNX model's preprocessing and class names, from the files beside it and from options. */
#pragma once

#include "model/onnx/options.h"

/*
 * Configure the model at @path. @fixed is its input, with zero for each side that the file leaves
 * open. Anything that has to be assumed is logged.
 */
int sidecar_load(struct model_config *config, const char *path, const struct onnx_options *options,
		 struct shape fixed, struct error *err);

/* The same, but only from the files beside @model. */
int sidecar_read_files(struct model_config *config, const char *model, struct shape fixed,
		       struct error *err);

/* Add one such file: timm's or transformers' JSON, of any architecture, or a user's own. */
config_parser config_parse_sidecar;
