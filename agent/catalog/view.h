/* SPDX-License-Identifier: MIT */
/*
 * Which labels a photo shows. By default they are the default backbone's, or, until it has seen
 * the photo, those of the latest earlier default that has. A view lives on one connection.
 */
#pragma once

#include "catalog/photos.h"
#include "catalog/predictions.h"

/* A backbone with its heads. */
struct view_layer {
	struct backbone backbone;
	struct stored_head *heads;
	size_t head_count;
};

struct row_label {
	const struct stored_head *head;
	struct label label;
};

/* All that is shown about one path. */
struct row {
	const struct photo *photo;
	const char *model; /* NULL if no backbone in the view has seen the photo */
	const struct row_label *labels;
	size_t label_count;
	bool matched;
	float match; /* a search's score */
};

struct view {
	struct catalog *catalog;
	struct view_layer *layers; /* in order of preference */
	size_t layer_count;
	struct row_label *labels; /* of the last row */
};

/*
 * With a @key, only that backbone; with a @head, only heads of that name, which must exist.
 * On failure too, call view_close().
 */
int view_open(struct view *view, struct catalog *catalog, const struct digest *key,
	      const char *head, struct error *err);
void view_close(struct view *view);

/* Whether @layer has seen @content: 1 or 0. */
int view_layer_has(const struct view *view, const struct view_layer *layer, int64_t content,
		   struct error *err);

/* Fill @row, which is valid until the next call, with up to @top labels from each head. */
int view_row(struct view *view, struct row *row, const struct photo *photo, size_t top,
	     struct error *err);
