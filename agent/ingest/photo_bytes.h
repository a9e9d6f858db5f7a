/* SPDX-License-Identifier: MIT */
/* One cataloged photo's bytes, outside the pipeline: from its compact copy if that will do, else from its file. */
#pragma once

#include "catalog/copies.h"
#include "ingest/context.h"

/* Starts zeroed. */
struct original {
	char *path;
	struct digest digest; /* that the file's bytes must have */
	struct bytes copy;
	size_t bytes_read;
};

/* With its copy, if @design has one. Returns 1, or 0 if no path holds @content. Either way, release it. */
int original_find(struct original *original, struct catalog *catalog, int64_t content,
		  const struct stored_design *design, struct error *err);
void original_release(struct original *original);

/* The file's bytes, for the caller to free on failure too. Any threads may call these two. */
int original_read(struct original *original, char **data, const struct catalog_context *ctx,
		  struct error *err);

/* As decoder_make_picture(), through @design, which must be that of any copy that was found. */
int original_decode(struct original *original, struct picture *picture,
		    const struct catalog_context *ctx, struct decoder *decoder,
		    const struct copy_design *design, struct error *err);
