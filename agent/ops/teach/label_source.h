/* SPDX-License-Identifier: MIT */
/* Where the labels of a request to teach or to evaluate come from. Paths are absolute. */
#pragma once

#include "ops/locate_photos.h"
#include "ops/operation.h"

/* Deferred requests store these numbers. */
enum label_origin {
	LABELS_LISTED,
	LABELS_LOCATED, /* listed, and "locate" has just brought their photos into the catalog */
	LABELS_IN_FOLDERS,
	LABELS_IN_SIDECARS,
};

struct label_source {
	enum label_origin origin;
	const char *folder; /* unless they are listed */
	struct label_list list; /* if they are */

	/* These two are not sent. */
	const struct filter *filter; /* a command's: with it, empty class folders are named */
	bool is_deferred; /* nobody is there to repeat it, so it waits for a missing mount */
};

extern const struct struct_type label_source_type;

enum label_purpose {
	LABELS_TO_TEACH, /* this alone brings forgotten photos back */
	LABELS_TO_REMOVE,
	LABELS_TO_EVALUATE,
};

/*
 * Fill @list, and bring the photos into the catalog. No transaction may be open. On failure too,
 * release @list.
 */
int label_source_gather(struct catalog_context *ctx, const struct label_source *source,
			enum label_purpose purpose, struct label_list *list, struct error *err);

/* Asks a store which of the listed labels' photos it has. It sends a record for each of those. */
extern const struct operation locate_operation;

struct locate_request {
	struct label_source labels;
	enum label_purpose purpose;
};

struct located_photo {
	size_t index; /* of the label; they come in order */
	enum finding finding;
	struct digest digest;
};
