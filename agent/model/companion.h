/* SPDX-License-Identifier: MIT */
/* The preprocessing and class names of an ONNX model, from the files beside it and from hints. */
#pragma once

#include "kernels/shapes.h"
#include "model/hints.h"

/* For the model at @path, whose input is @fixed but for any sides of zero. Says what it assumes. */
int companion_load(struct model_config *config, const char *path, const struct hints *hints,
		   struct shape fixed, struct error *err);

/* The first step of that: only what the files beside it say. */
int companion_read_files(struct model_config *config, const char *model, struct shape fixed,
			 struct error *err);
