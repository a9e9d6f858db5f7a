/* SPDX-License-Identifier: MIT */
/* "model export": a version as a safetensors file, with any blocks that it has trained. */
#pragma once

#include "model/model.h"
#include "ops/versions.h"
#include "train/head_version.h"

/*
 * From a struct version_request to a struct packed. For a deep version it fails with
 * ERROR_NEEDS_MODEL unless the context has its model.
 */
extern const struct operation head_export_operation;

/* @model may be NULL unless the version has a split. */
int head_version_export(struct bytes *out, const struct head_version *version,
			const char *model_name, const struct model *model, struct error *err);
