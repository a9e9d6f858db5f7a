/* SPDX-License-Identifier: MIT */
/*
 * What the paths of a request to forget stand for. A catalog keeps each path as it was reached, so
 * a link to a folder may be in the request, in the catalog, or in both. And a folder may hold
 * photos that have not been scanned yet.
 */
#pragma once

#include "ingest/context.h"

/* Starts zeroed. */
struct forget_roots {
	struct word_list list; /* for catalog_forget() */

	/* The folders that the catalog's paths start with, and where each really is. */
	struct word_list folders, targets;
	bool has_folders;
};

/* Add @path, which is absolute, and its other spellings. A link to a file is not followed. */
int forget_roots_add(struct forget_roots *roots, struct catalog_context *ctx, const char *path,
		     struct error *err);

/* Add the photos below the roots from @first on that are neither in the catalog nor forgotten. */
int forget_roots_add_unscanned(struct forget_roots *roots, struct catalog_context *ctx,
			       size_t first, struct error *err);

void forget_roots_release(struct forget_roots *roots);
