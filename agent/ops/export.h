/* SPDX-License-Identifier: MIT */
/* Reading out what a catalog holds. These need a snapshot of it. */
#pragma once

#include "catalog/label_view.h"
#include "exchange/label_list.h"
#include "kernels/shapes.h"

struct export
{
	struct view *view;
	size_t top; /* labels in each row */

	/* @features is NULL but for export_features(). A result other than zero ends the export. */
	int (*report)(void *context, const struct row *row, const half *features,
		      struct error *err);
	void *context;

	/* Results: the photos that were left out, and whether any of them for damage. */
	uint64_t skipped;
	bool damaged;
};

/* Every row in order of path, or if @since is not -1, the changes after that cursor. */
int export_labels(struct export *export, int64_t since, struct error *err);

/* Of the view's first backbone only, since features of different ones cannot be compared. */
int export_features(struct export *export, struct error *err);

/* The taught labels of @head, or of all if that is NULL, in the form in which they came. */
typedef int label_item_report(void *context, const struct label_item *label_item,
			      struct error *err);
int export_taught(struct catalog *catalog, const char *head, label_item_report *report,
		  void *context, struct error *err);
