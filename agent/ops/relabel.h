/* SPDX-License-Identifier: MIT */
/*
 * The operation that brings a catalog's labels up to the versions that serve, and then scans the
 * host's libraries. A command has no libraries, so it scans nothing.
 */
#pragma once

#include "ops/operation.h"

struct relabel_request {
	const char *head; /* or NULL for all */
	bool central; /* in a cluster: the tuner computes the scan's features, as a baseline */

	/* The rest is a command's, and is not sent. It loads its model only for a deep head. */
	const struct backbone *backbone;
	int (*load_model)(struct catalog_context *ctx, struct error *err);
	void (*progress)(void *context, uint64_t done, uint64_t total);
	void *progress_context;
};

/* The photos are in the call's counts. */
struct relabel_result {
	uint64_t network_bytes; /* to and from the tuner */
};

extern const struct operation relabel_operation;
