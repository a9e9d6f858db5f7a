/* SPDX-License-Identifier: MIT */
/* Removing things so that no trace of them stays on disk. For agent/catalog/ alone. */
#pragma once

#include "catalog/catalog.h"

/* Delete contents, with their features and labels. Needs a write transaction. */
int scrub_contents(struct catalog *catalog, const int64_t *contents, size_t count,
		   struct error *err);

/*
 * Rewrite the catalog's files until they hold only what its rows still name: no free slots, no
 * free pages, no log, no checkpoints. If it is interrupted nothing is lost, and the next one finishes the job.
 */
int scrub_files(struct catalog *catalog, struct error *err);

/* The part of that for the packs of copies. */
int scrub_copies(struct catalog *catalog, struct error *err);

/* Returns 1 with the *@size that the file @name should have, which is 0 for none; or 0 to leave it be. */
typedef int scrub_sizer(struct catalog *catalog, const char *name, int64_t *size, void *context,
			struct error *err);

/* Shorten or remove the files of the catalog's folder @name. In a write transaction, so that none grows. */
int scrub_folder(struct catalog *catalog, const char *name, scrub_sizer *sizer, void *context,
		 struct error *err);
