/* SPDX-License-Identifier: MIT */
/* A version of a head as a safetensors file, with the blocks that it has trained under their own names. */
#pragma once

#include "model/model.h"
#include "train/head_version.h"

/* @model may be NULL unless the version has a split. */
int head_version_export(struct bytes *out, const struct head_version *head_version,
			const char *model_name, const struct model *model, struct error *err);
