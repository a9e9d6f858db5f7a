/* SPDX-License-Identifier: MIT */
/* The operation that stores users' labels, or takes them back. */
#pragma once

#include "ops/teach/label_source.h"

struct teach_options {
	const char *head; /* for all labels; or NULL for their own, or else the default */
	const char *group; /* for labels that have none; or NULL */
	bool replace, negative, remove;
	bool keywords; /* several labels on one photo are nothing to remark on */
};

struct teach_request {
	struct label_source labels;
	struct teach_options options;
};

struct teach_result {
	uint64_t taught, removed, unchanged, refused;
};

extern const struct struct_type teach_options_type, teach_result_type;
extern const struct operation teach_operation;

/* Store labels whose photos are in the catalog already, all in one transaction. */
int teach_labels(struct catalog_context *ctx, struct label_list *list,
		 const struct teach_options *options, struct teach_result *result,
		 struct error *err);
