/* SPDX-License-Identifier: MIT */
/* The cross-entropy of a linear head on examples, under a softmax or one sigmoid a class. */
#pragma once

#include "base/crew.h"
#include "train/examples.h"

/* The logits of some examples, as [example][class]. */
int loss_logits(float *logits, const struct examples *examples, struct span span,
		const float *weights, const struct crew *crew, struct error *err);

/* The weighted mean over all examples but @skipped, and its gradient. Any number of threads give the same. */
int loss_gradient(double *loss, float *gradient, const struct examples *examples,
		  struct span skipped, const float *weights, const struct crew *crew,
		  struct error *err);

/* Logits become gain * (logit - centre). */
struct calibration {
	float gain, centre;
	double loss; /* on the held-out examples */
};

/* Improve on @calibration, for the logits of all held-out examples. */
int loss_calibrate(struct calibration *calibration, const struct examples *examples,
		   const float *logits, struct error *err);
