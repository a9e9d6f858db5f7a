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
};

struct forget_result {
	/* The versions that learned from the photos. */
	struct tainted_version {
		const char *head;
		int version;
	} * heads;
	size_t head_count;
};

extern const struct operation forget_operation;
