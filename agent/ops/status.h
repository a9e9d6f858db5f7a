/* SPDX-License-Identifier: MIT */
/* "status": a catalog at a glance. Its request is a struct view_request with no head. */
#pragma once

#include "catalog/taught_labels.h"
#include "ops/operation.h"

struct head_status {
	char head[HEAD_NAME_SIZE];
	int version, latest; /* the one that serves, and the newest; 0 if there is none */
	int64_t classes;
	double accuracy; /* negative if it is not known */
	int64_t taught, pending, flagged, deleted, stale;
	const char *drift;
	double shift;
	enum head_kind kind;
	int64_t kind_chosen;
};

/* Merged, it has the sums of the counts, and each head's highest version and latest kind. */
struct status_result {
	const char *state, *model, *fit;
	int64_t photos, distinct, stale, skipped, deleted, taught, bytes;
	int64_t cursor, copies, copy_bytes;
	bool reads_copies;
	int format;
	struct head_status *heads;
	size_t head_count;
};

extern const struct operation status_operation;

/* As users see it. NULL for want of memory. */
json_t *status_to_json(const struct status_result *status);
