/* SPDX-License-Identifier: MIT */
/* The operations that show and change the labels which an image-text model gives. */
#pragma once

#include "ops/operation.h"

struct vocabulary_request {
	const char *text; /* "" for the built-in vocabulary */
	bool extends; /* @text has lines to add to the present one */

	/* Not sent. It may be NULL, and gets @progress_context. */
	void (*progress)(void *context, uint64_t done, uint64_t total);
	void *progress_context;
};

struct vocabulary_text {
	const char *text;
};

/* It has no request. In a cluster the result is the first member's. */
extern const struct operation vocabulary_show_operation;

/* It relabels too. A command has opened its context's labeller, but need not register it. */
extern const struct operation vocabulary_change_operation;
