/* SPDX-License-Identifier: MIT */
/* The operations that show and change the labels which an image-text model gives. */
#pragma once

#include "ops/operation.h"

struct vocabulary_request {
	const char *text; /* "" for the built-in vocabulary */
	bool extends; /* @text has lines to add to the present one */
	int64_t serial; /* grows with each change to a cluster's; 0 for a catalog's own */
	bool only_if_newer; /* not sent: do nothing if the catalog has had this serial or a later */

	/* Not sent. It may be NULL, and gets @progress_context. */
	void (*progress)(void *context, uint64_t done, uint64_t total);
	void *progress_context;
};

struct vocabulary_text {
	const char *text;
};

/* @present with @lines after it, in @pool; or NULL. */
const char *vocabulary_join(const char *present, const char *lines, struct memory_pool *pool);

/* It has no request. For a cluster, see cluster/shared_vocabulary.h. */
extern const struct operation vocabulary_show_operation;

/* It relabels too. A command has opened its context's labeller, but need not register it. */
extern const struct operation vocabulary_change_operation;
