/* SPDX-License-Identifier: MIT */
/* A model's int8 calibration: making one from the user's photos, and saying how good it is. */
#pragma once

#include <jansson.h>

#include "infer/loaded_model.h"
#include "infer/sample.h"

/* With fewer photos than this, a calibration is tested on those that it was made from. */
#define INT8_ENOUGH_PHOTOS 16

/* Add to @packed a calibration from at least @fewest photos, or fail with ERROR_FEW_SAMPLES. */
int int8_calibration_make(struct bytes *packed, const struct loaded_model *loaded,
			  const struct sampler *sampler, size_t fewest, struct error *err);

/* NULL for want of memory. */
json_t *int8_agreement_describe(const struct int8_agreement *agreement);
