/* SPDX-License-Identifier: MIT */
/*
 * Labels that come from walking a folder: the names of its subfolders, or the keywords in its
 * photos' sidecars. These fill @list from @folder, or from the context's libraries that lie in it,
 * and bring the photos into the catalog. No transaction may be open.
 */
#pragma once

#include "ops/locate_photos.h"

/* With a @filter, which takes the right to list folders, those that are empty are named. */
int gather_folders(struct catalog_context *ctx, struct label_list *list, const char *folder,
		   const struct filter *filter, struct error *err);
int gather_sidecars(struct catalog_context *ctx, struct label_list *list, const char *folder,
		    struct error *err);
