/* SPDX-License-Identifier: MIT */
/* The outcome of an evaluation, at one context or at several together. */
#pragma once

#include <jansson.h>

#include "catalog/heads.h"
#include "train/eval/tally.h"

/* Starts zeroed. */
struct metrics {
	char head[HEAD_NAME_SIZE];
	int version; /* -1 if the sites' differ */
	struct class_name *names; /* the tally's classes, and then others that were predicted */
	size_t name_count;
	struct tally tally;
	uint64_t abstained;
};

/* The place of @name, which is added if it is new. */
int metrics_find_name(struct metrics *metrics, const char *name, struct error *err);
void metrics_release(struct metrics *metrics);

/* For metrics_merge(). NULL for want of memory. */
json_t *metrics_describe(const struct metrics *metrics);

/* Fails with ERROR_MALFORMED unless metrics_describe() could have made it. */
int metrics_check(const json_t *described, struct error *err);

/* Add up a list of descriptions that have been checked, matching classes by name. */
int metrics_merge(struct metrics *metrics, const json_t *list, struct error *err);
