/* SPDX-License-Identifier: MIT */
/* The outcome of an exam, at one site or at several together. */
#pragma once

#include <jansson.h>

#include "catalog/heads.h"
#include "train/tally.h"

/* Starts zeroed. */
struct marks {
	char head[HEAD_NAME_SIZE];
	int version; /* -1 if the sites' differ */
	struct class_name *names; /* the tally's classes, and then others that were predicted */
	size_t name_count;
	struct tally tally;
	uint64_t abstained;
};

/* The place of @name, which is added if it is new. */
int marks_find_name(struct marks *marks, const char *name, struct error *err);
void marks_release(struct marks *marks);

/* For marks_merge(). NULL for want of memory. */
json_t *marks_describe(const struct marks *marks);

/* Fails with ERROR_MALFORMED unless marks_describe() could have made it. */
int marks_check(const json_t *described, struct error *err);

/* Add up a list of descriptions that have been checked, matching classes by name. */
int marks_merge(struct marks *marks, const json_t *list, struct error *err);
