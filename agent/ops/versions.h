/* SPDX-License-Identifier: MIT */
/*
 * "model history" and "model rollback". In a cluster the tuner that leads has the versions, so
 * callers pass these operations to leader_call().
 */
#pragma once

#include "catalog/head_versions.h"
#include "ops/operation.h"

struct version_request {
	const char *head; /* NULL lists all */
	int version; /* 0 is the one that serves */
	const struct backbone *backbone; /* not sent; NULL is that of the loaded model */
};

static inline const struct backbone *version_backbone(const struct version_request *request,
						      const struct catalog_context *ctx)
{
	return request->backbone ?: &ctx->labeller->backbone;
}

struct history {
	const char *model;
	struct version *versions; /* by head, and oldest first */
	size_t count;
};

extern const struct struct_type version_request_type, training_type;

/* From a struct version_request to a struct history. */
extern const struct operation history_operation;

/* What "ndpipe model history" prints. NULL for want of memory. */
json_t *history_describe(const struct history *history);

/* Make a version the one that serves in @catalog. Relabelling is left to the caller. */
int version_let_serve(struct catalog *catalog, const struct backbone *backbone, const char *head,
		      int version, struct error *err);
