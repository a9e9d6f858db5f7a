/* SPDX-License-Identifier: MIT */
/* Labels on their way in from a user, before they are tied to photos in the catalog. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "base/memory_pool.h"
#include "catalog/taught_labels.h"

struct label_item {
	const char *path, *label;
	const char *group, *head, *host; /* or NULL */
	bool negative, flagged;
	bool deleted; /* in an export: no file holds the photo any more */
	struct digest digest; /* if not zero, names the photo in case its path is gone */
	bool pinned; /* pass it over unless @path holds the photo with @digest */
	enum head_kind kind; /* of its head, if a CSV says; it is not sent to other hosts */
	size_t line; /* of a CSV, or 0 */
};

/* The caller may set @source and @hosts. The rest starts zeroed. */
struct label_list {
	const char *source; /* the CSV's name, or NULL */
	bool hosts; /* read the CSV's column of that name */
	struct label_item *items;
	size_t count, refused;
	struct memory_pool strings; /* the items' */
};

/* Copies the item's strings. One with a bad label or head is refused, which is no error. */
int label_list_add(struct label_list *list, const struct label_item *item, struct error *err);

/* Count it, and warn with its line or its path. */
void label_list_refuse(struct label_list *list, const struct label_item *item, const char *reason);

void label_list_release(struct label_list *list);

/* Add the rows of a CSV as people save it. Relative paths start from @folder. */
int label_list_parse_csv(struct label_list *list, const char *data, size_t size, const char *folder,
			 struct error *err);

/* The same from @file, which becomes their source. */
int label_list_load_csv(struct label_list *list, const char *file, struct error *err);
