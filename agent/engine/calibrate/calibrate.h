/* SPDX-License-Identifier: MIT */
/* Fitting int8 to a backbone and some photos, with the filters that suffer most left in fp32. */
#pragma once

#include "base/thread_pool.h"
#include "engine/int8/calibration.h"

/* Filters go back to fp32 until features have this mean cosine with their own in fp32. */
#define INT8_LEAST_COSINE 0.99

struct int8_sample {
	const float *inputs;
	size_t observed; /* so many photos from the start set the codings */
	size_t first_compared, compared; /* and these test them */
	float *exact, *quantised; /* room for the features of the latter, in fp32 and in int8 */
};

/* It fills in the agreement but for its @top1. On failure too, release @calibration. */
int int8_calibrate(struct int8_calibration *calibration, const struct graph *graph,
		   const struct int8_sample *sample, const struct thread_pool *pool,
		   struct error *err);
