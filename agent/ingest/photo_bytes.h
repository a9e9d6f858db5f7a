/* SPDX-License-Identifier: MIT */
/* One photo's bytes, outside the pipeline. Every such photo is read by photo_read(). */
#pragma once

#include "catalog/copies.h"
#include "ingest/context.h"

/*
 * Read the photo at @path into @bytes, which must be empty, and stays so on failure. Unless @digest
 * is NULL, other bytes than those fail with -ESTALE. Any threads may call it.
 */
int photo_read(struct bytes *bytes, const struct catalog_context *ctx, const char *path,
	       const struct digest *digest, struct error *err);

/* Fails as photo_read() would if the photo cannot be opened, but reads nothing. */
int photo_check_readable(const struct catalog_context *ctx, const char *path, struct error *err);

/* A photo of the catalog, to be decoded from its copy or else its file. It starts zeroed. */
struct original {
	char *path;
	struct digest digest; /* that the file's bytes must have */
	struct bytes copy;
	size_t bytes_read;
};

/*
 * With its copy, if @design has one. Returns 1, or 0 if no path holds @content. Either way, release
 * it.
 */
int original_find(struct original *original, struct catalog *catalog, int64_t content,
		  const struct stored_design *design, struct error *err);
void original_release(struct original *original);

/* As decoder_make_picture(), through @design, which must be that of any copy that was found. */
int original_decode(struct original *original, struct picture *picture,
		    const struct catalog_context *ctx, struct decoder *decoder,
		    const struct copy_design *design, struct error *err);
