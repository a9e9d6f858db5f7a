/* SPDX-License-Identifier: MIT */
/* The operation that teaches one label to photos that a client names by their ids. */
#pragma once

#include "ops/photo.h"
#include "ops/teach/teach.h"

struct review_request {
	struct teach_options options;
	const char *label;
	struct photo_id *photos;
	size_t count;
};

struct review_result {
	struct teach_result taught;

	/* The photos that are gone, or have changed. These do not merge. */
	struct refusal {
		int64_t id;
		const char *reason;
	} * refusals;
	size_t refusal_count;
};

/* Its records are the new rows of the photos that were taught. */
extern const struct operation review_operation;
