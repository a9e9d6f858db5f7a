/* SPDX-License-Identifier: MIT */
/* A labeller's int8 calibration: making one from the user's photos, and saying how good it is. */
#pragma once

#include <jansson.h>

#include "ingest/labeller.h"
#include "ingest/photo_sample.h"

#define ERROR_FEW_SAMPLES (-ENODATA)

/* With fewer photos than this, a calibration is tested on those that it was made from. */
#define INT8_ENOUGH_PHOTOS 16

/* If the labeller is to run in int8 and lacks a calibration, make one from at least @fewest photos. */
int labeller_calibrate(struct labeller *labeller, const struct sample_source *source, size_t fewest,
		       struct error *err);

/* NULL for want of memory. */
json_t *int8_agreement_describe(const struct int8_agreement *agreement);
