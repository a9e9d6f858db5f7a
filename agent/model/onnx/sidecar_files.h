/* SPDX-License-Identifier: MIT */
/* The preprocessing and class names of an ONNX model, from the files beside it and from options. */
#pragma once

#include "kernels/shapes.h"
#include "model/onnx/options.h"

/* For the model at @path, whose input is @fixed but for any sides of zero. Says what it assumes. */
int sidecar_load(struct model_config *config, const char *path, const struct onnx_options *options,
		 struct shape fixed, struct error *err);

/* The first step of that: only what the files beside it say. */
int sidecar_read_files(struct model_config *config, const char *model, struct shape fixed,
		       struct error *err);
