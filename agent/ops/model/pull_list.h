/* SPDX-License-Identifier: MIT */
/* The operations that download models, and list those that a host has. */
#pragma once

#include "ops/operation.h"

struct model_pull_request {
	struct word_list names; /* none stands for the model that is in use */
	download_progress *progress; /* not sent; may be NULL */
};

struct model_entry {
	const char *model;

	/* From a pull. A model that is not from the hub has no commit. */
	const char *folder, *commit;

	/* From a list. */
	const char *fit;
	bool is_default, int8, copies;
	int64_t photos;
};

/* The result of both. Each host's is shown by itself, so they do not merge. */
struct model_entries {
	struct model_entry *entries;
	size_t count;
};

/* Downloads, updates or repairs each model, and has the catalog use its commit. */
extern const struct operation model_pull_operation;

/* Lists those in the catalog, and then the others in the download cache. It has no request. */
extern const struct operation model_list_operation;
