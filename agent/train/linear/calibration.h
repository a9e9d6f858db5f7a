/* SPDX-License-Identifier: MIT */
/* Scaling logits so that scores are probabilities on the held-out examples. */
#pragma once

#include "train/data/examples.h"

/* Logits become gain * (logit - centre). */
struct calibration {
	float gain, centre;
	float doubt; /* the label smoothing that its loss is measured with */
	double loss; /* on the held-out examples */
};

/* About right for weights from ridge regression. */
#define RIDGE_CALIBRATION ((struct calibration){ .gain = 8, .centre = 0.5f })

struct weighted {
	double loss, weight;
};

/* Sum its loss over the held-out examples, from their @logits. */
int calibration_sum_loss(struct weighted *sum, struct calibration calibration,
			 const struct examples *examples, const float *logits, struct error *err);

/* Sets the loss of @calibration. */
typedef int calibration_measure(void *context, struct calibration *calibration, struct error *err);

/* Improve on @best, for @examples of which so many are @held_out on all hosts. */
int calibration_search(struct calibration *best, const struct examples *examples, size_t held_out,
		       calibration_measure *measure, void *context, struct error *err);

/* The same, from the logits of all held-out examples. */
int calibration_fit(struct calibration *best, const struct examples *examples, const float *logits,
		    struct error *err);

/* Fold it into @count rows of weights; or with a @width of 1, into logits. */
void calibration_apply(float *weights, size_t count, size_t width, struct calibration calibration);
