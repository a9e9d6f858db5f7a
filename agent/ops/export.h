/* SPDX-License-Identifier: MIT */
/* Reading out what a catalog holds. */
#pragma once

#include "ops/operation.h"

struct export_request {
	struct view_request view;
	size_t top; /* labels in each row */
	/* Only the changes after this cursor; or -1 for every row, in order of path. */
	int64_t since;
	struct digest features; /* the key of a struct backbone_offer, or zero for rows alone */
};

struct export_record {
	struct row row;
	const half *features;
	size_t feature_count;
};

struct export_result {
	int64_t cursor; /* each store has its own */
	uint64_t skipped; /* photos without sound features */
};

extern const struct operation export_operation;

/*
 * The same request, of which it uses the view, and the same result. Its records are struct taught.
 */
extern const struct operation taught_operation;
