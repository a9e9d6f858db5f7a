/* SPDX-License-Identifier: MIT */
/* Storing lessons as taught labels. */
#pragma once

#include <jansson.h>

#include "tasks/gather.h"

struct teach_options {
	const char *head; /* for all lessons; or NULL for their own, or else the default */
	const char *group; /* for lessons that have none; or NULL */
	bool replace, negative, remove;
	bool keywords; /* several labels on one photo are nothing to remark on */
};

struct teach_counts {
	uint64_t taught, removed, unchanged;
};

/* All in one transaction, once they are gathered. Those that are refused count in @lessons. */
int teach_lessons(struct site *site, struct lessons *lessons, const struct teach_options *options,
		  struct teach_counts *counts, struct error *err);

/* What "ndpipe teach" prints. NULL for want of memory. */
json_t *teach_describe(const struct teach_counts *counts, size_t refused);
