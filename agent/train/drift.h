/* SPDX-License-Identifier: MIT */
/* What a head has been taught since it was trained, and whether the photos have drifted. */
#pragma once

#include "catalog/taught_labels.h"
#include "catalog/head_versions.h"

struct head_progress {
	struct head_state head_state;
	struct head_state_counts counts; /* since the serving version was trained */
	struct version serving, latest; /* a number of 0 means none */
	int64_t pending; /* changes since the latest was trained */
	bool error_drift, feature_drift;
	double shift; /* of the new photos' mean, squared, over the variance of the earlier ones */
};

/* Needs a snapshot. */
int head_progress_find(struct head_progress *progress, struct catalog *catalog,
		       const struct backbone *backbone, const struct head_state *head_state,
		       struct error *err);

/* Why the head should be trained again, or NULL. */
const char *head_retraining_reason(const struct head_progress *progress, int64_t enough);

/*
 * What later photos are compared with: the mean direction of a sample of the present ones, and then
 * its size. For the caller to free. Needs a snapshot.
 */
int drift_baseline(float **baseline, int64_t *last_content, struct catalog *catalog,
		   const struct backbone *backbone, struct error *err);
