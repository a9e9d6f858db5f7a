/* SPDX-License-Identifier: MIT */
/* The operation that erases all that a catalog has about some photos. */
#pragma once

#include "ops/operation.h"

struct forget_request {
	struct word_list paths; /* absolute; of photos or folders */
	bool dry_run;
	bool is_deferred; /* not sent: there is no caller, so the outcome is logged */
};

/* A record. They are sent once the catalog is free again, so a slow caller holds nothing up. */
struct forgotten_path {
	const char *path;
	bool shared; /* another path has the same photo, and keeps it */
	struct digest digest; /* of the photo that was there, or zero */
};

struct forget_result {
	/* The versions that learned from the photos. */
	struct tainted_version {
		const char *head;
		int version;
	} * heads;
	size_t head_count;

	uint8_t *matched; /* for each of the request's paths, whether any photo was there */
	size_t path_count;
	bool has_unscanned; /* some of those were not in the catalog yet, and now stay out */
};

extern const struct operation forget_operation;

/* Asks a store which of some photos it keeps, since other stores have forgotten them. */
extern const struct operation find_kept_operation;

struct find_kept_request {
	struct word_list forgotten; /* the paths that do not count, which matters in a dry run */
	struct digest *photos;
	size_t count;
};

struct find_kept_result {
	uint8_t *kept; /* for each photo; these do not merge */
	size_t count;
};
