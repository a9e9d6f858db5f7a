/* SPDX-License-Identifier: MIT */
/* Calibrates a backbone for int8 on some photos, leaving the most sensitive filters in fp32. */
#pragma once

#include "base/thread_pool.h"
#include "engine/int8/calibration.h"

/* Filters go back to fp32 until the mean cosine between int8 and fp32 features reaches this. */
#define INT8_LEAST_COSINE 0.99

struct int8_sample {
	const float *inputs;
	size_t observed; /* this many photos from the start set the ranges */
	size_t first_compared, compared; /* these photos measure the error */
	float *exact, *quantised; /* room for the compared photos' features, in fp32 and int8 */
};

/* Fills in the agreement, except for its @top1. On failure too, release @calibration. */
int int8_calibrate(struct int8_calibration *calibration, const struct graph *graph,
		   const struct int8_sample *sample, const struct thread_pool *pool,
		   struct error *err);
