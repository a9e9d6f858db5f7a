/* SPDX-License-Identifier: MIT */
/*
 * "train": the one driver of a training, for the command, the HTTP route, the agent's own loop and
 * a cluster's tuner. Relabelling is left to the caller.
 */
#pragma once

#include <jansson.h>

#include "train/train.h"

/* Where the shards are and where a version goes: one catalog, or a cluster. */
struct train_backend {
	/* Open the shards afresh, and complete @options: the method, the layout and the slices. */
	int (*open)(struct train_backend *backend, struct training_session **session,
		    struct train_options *options, struct train_report *report, struct error *err);

	/* Number the new version and store it. It serves if the report still says so. */
	int (*commit)(struct train_backend *backend, struct train_report *report,
		      const struct train_options *options, struct error *err);

	/* After a failure: whether to start again. NULL never does. */
	bool (*may_retry)(struct train_backend *backend, const struct train_options *options);
};

/* The options' context has the solver's catalog. On failure too, release @report. */
int train_head(struct train_report *report, struct train_backend *backend,
	       const struct backbone *backbone, const struct train_options *options,
	       struct error *err);

/* The same, with that catalog as the only shard. Nothing is stored unless all is. */
int train_head_here(struct train_report *report, const struct backbone *backbone,
		    const struct train_options *options, struct error *err);

/*
 * How an objection starts if classes of the serving version are gone. It takes their count and its
 * number.
 */
#define LACKS_CLASSES_PREFIX "it lacks "
#define LACKS_CLASSES LACKS_CLASSES_PREFIX "%s of version %d's classes, and "

/* For a backend's commit(): keep the new version from serving, and say why. */
void train_hold_back(struct train_report *report, const char *format, ...) PRINTF_LIKE(2);

/*
 * All but the weights, as a job's result has it. What a user is shown is under "summary". NULL for
 * want of memory.
 */
json_t *train_report_describe(const struct train_report *report);
