/* SPDX-License-Identifier: MIT */
/*
 * Which labels a photo shows. A head's come from the default backbone or, until that has some for
 * the photo, from the latest earlier default that has. Taught labels win over predicted ones. A
 * view lives on one connection.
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
	const char *head, *name;
	int version;
	int64_t index; /* -1 for a taught label that is no class of the head yet */
	float score;
	bool taught;
	uint32_t synset; /* as in struct class_name; 0 if it is unknown */
	const char *ancestors; /* likewise; or NULL */
};

static inline struct row_label row_label_of(const struct stored_head *head, struct label label)
{
	return (struct row_label){ .head = head->name,
				   .name = head->classes[label.index].name,
				   .version = head->version,
				   .index = label.index,
				   .score = label.score,
				   .synset = head->classes[label.index].synset,
				   .ancestors = head->classes[label.index].ancestors };
}

/* All that is shown about one path. */
struct row {
	const struct photo *photo;
	const char *model; /* NULL if no backbone in the view has seen the photo */
	const struct row_label *labels;
	size_t label_count;
	bool flagged; /* it has taught labels that were given to another picture */
	bool matched;
	float match; /* a search's score */
};

/* A label that was taught for the photo of the last row. */
struct view_taught_label {
	char head[HEAD_NAME_SIZE], *label;
	bool negative;
};

struct view {
	struct catalog *catalog;
	struct view_layer *layers; /* in order of preference */
	size_t layer_count;
	char (*names)[HEAD_NAME_SIZE]; /* of the heads, trained or only taught: the base first */
	size_t name_count;
	bool has_taught;

	/* Of the last row. */
	struct row_label *labels;
	size_t label_count;
	struct view_taught_label *taught;
	size_t taught_count;
};

/*
 * With a @key, only that backbone; with a @head, only heads of that name, which must exist.
 * On failure too, call view_close().
 */
int view_open(struct view *view, struct catalog *catalog, const struct digest *key,
	      const char *head, struct error *err);
void view_close(struct view *view);

/* The version of its vocabulary that serves, or NULL if its model reads no text. */
static inline const struct stored_head *layer_vocabulary(const struct view_layer *layer)
{
	return layer->head_count && head_is_vocabulary(layer->heads) ? layer->heads : NULL;
}

/* The version whose labels @content shows under @name, or NULL, and those labels. */
int view_find_prediction(const struct view *view, const char *name, int64_t content,
			 const struct stored_head **head, struct prediction *prediction,
			 struct error *err);

/*
 * Fill @row, which is valid until the next call, with up to @top predicted labels from each head.
 */
int view_row(struct view *view, struct row *row, const struct photo *photo, size_t top,
	     struct error *err);

/* Put @labels in place of those that @row has from the base head. */
int view_replace_base(struct view *view, struct row *row, const struct stored_head *base,
		      const struct label *labels, size_t count, struct error *err);
