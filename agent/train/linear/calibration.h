/* SPDX-License-Identifier: MIT */
/* Scaling logits so that scores are probabilities on the held-out examples. */
#pragma once

#include "train/data/examples.h"

/* Logits become gain * (logit - centre). */
struct calibration {
	float gain, centre;
	double loss; /* on the held-out examples */
};

/* About right for weights from ridge regression. */
#define RIDGE_CALIBRATION ((struct calibration){ .gain = 8, .centre = 0.5f })

/*
 * Platt's label smoothing keeps a few examples, all of them right, from making every score 0 or 1.
 */
static inline float calibration_doubt(size_t held_out, size_t taught)
{
	return 1 / (float)(MIN(held_out, taught) + 2);
}

/* Sets the loss of @calibration. */
typedef int calibration_measure(void *context, struct calibration *calibration, struct error *err);

/* Improve on @best. Only sigmoids, which are @independent, have a centre that matters. */
int calibration_search(struct calibration *best, bool independent, calibration_measure *measure,
		       void *context, struct error *err);

/* The same, from the logits of all held-out examples. */
int calibration_fit(struct calibration *best, const struct examples *examples, const float *logits,
		    struct error *err);

/* Fold it into @count rows of weights; or with a @width of 1, into logits. */
void calibration_apply(float *weights, size_t count, size_t width, struct calibration calibration);
