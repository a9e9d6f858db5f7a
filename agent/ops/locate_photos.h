/* SPDX-License-Identifier: MIT */
/*
 * What teaching and evaluations share: finding labelled photos at a context, and bringing them into its
 * catalog. Paths are absolute. No transaction may be open, but for the last two functions.
 */
#pragma once

#include "exchange/label_list.h"
#include "ingest/context.h"

/* The folder is not at this context, or holds nothing to learn from. */
#define ERROR_NOTHING_THERE (-ENOMEDIUM)

/* For @label_list that are filled already. */
int gather_listed(struct catalog_context *ctx, const struct label_list *label_list,
		  struct error *err);

/*
 * These fill @label_list from @folder, or from the context's libraries that lie in it. With a @filter,
 * which takes the right to list folders, those that are empty are named.
 */
int gather_folders(struct catalog_context *ctx, struct label_list *label_list, const char *folder,
		   const struct filter *filter, struct error *err);
int gather_sidecars(struct catalog_context *ctx, struct label_list *label_list, const char *folder,
		    struct error *err);

/* How well a context can tell which photo a label is about, from worst to best. */
enum finding {
	FOUND_NOTHING,
	FOUND_UNUSABLE, /* a folder, say, or a file that does not decode */
	FOUND_DELETED,
	FOUND_PHOTO,
	FOUND_DIGEST, /* the very one that the label names */
};

/* Returns an enum finding, or an error. With @removing, a file need not decode. */
int gather_find(struct catalog_context *ctx, const struct label_item *label_item, bool removing,
		struct photo *photo, struct error *err);

/* The content that a label is about. If it has none, *@content is 0 and the label is refused. */
int gather_content(struct catalog_context *ctx, struct label_list *label_list,
		   const struct label_item *label_item, bool removing, int64_t *content,
		   struct error *err);
