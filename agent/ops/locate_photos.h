/* SPDX-License-Identifier: MIT */
/*
 * Finding the photos that labels are about, in a context's libraries and catalog. Paths are
 * absolute.
 */
#pragma once

#include "exchange/label_list.h"
#include "ingest/context.h"

/* Always true for a command, which has no libraries. */
bool path_in_libraries(const struct catalog_context *ctx, const char *path);

/* Returns zero for a file, -EISDIR for a folder, or why there is neither. */
int path_examine(const struct catalog_context *ctx, const char *path);

/* For a result of that: whether anything is there, and why it is no photo to give a label to. */
bool path_was_found(int examined);
const char *path_explain(int examined);

/* For a scan whose rows nobody wants. */
row_report ignore_row;

/* Bring the photos of @list into the catalog. No transaction may be open. */
int gather_listed(struct catalog_context *ctx, const struct label_list *list, struct error *err);

/* How well a catalog can tell which photo a label is about, from worst to best. */
enum finding {
	FOUND_NOTHING,
	FOUND_UNUSABLE, /* a folder, say, or a file that does not decode */
	FOUND_DELETED,
	FOUND_PHOTO,
	FOUND_DIGEST, /* the very one that the label names */
};

/* Returns an enum finding, or an error. With @removing, a file need not decode. */
int gather_find(struct catalog_context *ctx, const struct label_item *item, bool removing,
		struct photo *photo, struct error *err);

/*
 * Find the content that a label is about. If it has none, *@content is 0 and the label is refused.
 */
int gather_content(struct catalog_context *ctx, struct label_list *list,
		   const struct label_item *item, bool removing, int64_t *content,
		   struct error *err);
