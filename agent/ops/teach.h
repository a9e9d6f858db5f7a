/* SPDX-License-Identifier: MIT */
/* Storing labels as taught labels. */
#pragma once

#include <jansson.h>

#include "ops/locate_photos.h"

struct teach_options {
	const char *head; /* for all labels; or NULL for their own, or else the default */
	const char *group; /* for labels that have none; or NULL */
	bool replace, negative, remove;
	bool keywords; /* several labels on one photo are nothing to remark on */
};

struct teach_counts {
	uint64_t taught, removed, unchanged;
};

/* All in one transaction, once they are gathered. Those that are refused count in @label_list. */
int teach_label_items(struct catalog_context *ctx, struct label_list *label_list,
		      const struct teach_options *options, struct teach_counts *counts,
		      struct error *err);

/* What "ndpipe teach" prints. NULL for want of memory. */
json_t *teach_describe(const struct teach_counts *counts, size_t refused);
