/* SPDX-License-Identifier: MIT */
/*
 * The labels that users gave their photos, which alone cannot be computed again. They belong to
 * contents. Those of a content that no path holds any more lie dormant until it comes back.
 * Functions that change something need a write transaction.
 */
#pragma once

#include "catalog/heads.h"
#include "catalog/photos.h"

/*
 * One photo's features from the CPU and from a GPU reach this cosine. Two photos of a burst do not.
 */
#define SAME_PICTURE_COSINE 0.985

/* Catalogs store these numbers. */
enum head_kind {
	HEAD_KIND_UNSET, /* it was taught with release 0.1.0, so training goes by its labels */
	HEAD_KIND_CLASSES, /* a photo has one of its labels */
	HEAD_KIND_TAGS, /* each label is there or not, whatever the others are */
};

/* NULL for HEAD_KIND_UNSET, which is also the kind of any other name. */
const char *head_kind_name(enum head_kind kind);
enum head_kind head_kind_from_name(const char *name);

struct taught {
	int64_t content;
	const char *head, *label;
	const char *group; /* or NULL */
	bool negative;
	bool flagged; /* it was given to a different picture at this path, and does not count */
	int64_t taught_at; /* the time of its batch; 0 if release 0.1.0 stored it */
	const char *taught_by; /* the author of its batch */

	/* Set by the visits alone. */
	enum head_kind kind;
	struct digest digest;
	const char *path; /* one that holds the content, or held it */
	bool deleted; /* no path holds it any more */
};

int taught_check_label(const char *label, struct error *err);

/*
 * @mistaken is whether the head's own label was otherwise, or -1. Returns whether anything changed.
 */
int taught_add(struct catalog *catalog, const struct taught *taught, int mistaken,
	       struct error *err);

/* Mark an existing label as taught in this transaction, so that taught_remove() spares it. */
int taught_keep(struct catalog *catalog, const struct taught *taught, struct error *err);

/* A NULL @label means all that were not taught in this transaction. Returns how many went. */
int taught_remove(struct catalog *catalog, int64_t content, const char *head, const char *label,
		  struct error *err);

/* @taught lasts for the call. A result other than zero ends the visits, and is returned. */
typedef int taught_visitor(void *context, const struct taught *taught);

/* In order of content and head. A NULL @head means all. */
int taught_visit(struct catalog *catalog, const char *head, taught_visitor *visit, void *context,
		 struct error *err);

/* One content's, in order of head, without the kind, digest, path and @deleted. */
int taught_visit_content(struct catalog *catalog, int64_t content, taught_visitor *visit,
			 void *context, struct error *err);

/* Returns 1 if @content has any, or 0. */
int taught_exist(struct catalog *catalog, int64_t content, struct error *err);

/* The contents that have a label, for the caller to free. */
int taught_find(struct catalog *catalog, const char *head, const char *label, bool negative,
		int64_t **contents, size_t *count, struct error *err);

/* Each label that a head has been taught, as a class, in order. On failure too, release @head. */
int taught_list_labels(struct catalog *catalog, struct stored_head *head, const char *name,
		       struct error *err);

/* All that has been taught under one head's name. */
struct head_state {
	char head[HEAD_NAME_SIZE];
	int64_t changes; /* ever */
	int last_version; /* under any backbone */
	enum head_kind kind;
	int64_t kind_chosen; /* when a user chose it, in microseconds; 0 if it is the default */
};

int head_states_list(struct catalog *catalog, struct head_state **states, size_t *count,
		     struct error *err);

/* A head that was never taught gives zeros. */
int head_state_find(struct catalog *catalog, struct head_state *state, const char *head,
		    struct error *err);

/* Returns 1 if @head has neither a taught label nor a chosen kind, or 0. */
int head_is_untaught(struct catalog *catalog, const char *head, struct error *err);

/*
 * @chosen is as in struct head_state. A choice counts as a change, and makes the head if need be.
 * A default is only for a head that exists.
 */
int head_set_kind(struct catalog *catalog, const char *head, enum head_kind kind, int64_t chosen,
		  struct error *err);

struct head_state_counts {
	int64_t taught, flagged;
	int64_t deleted; /* of photos that no path holds any more */
	/*
	 * Labels taught after @since on photos that the head had labelled, and those that it had
	 * wrong.
	 */
	int64_t tested, mistaken;
};

int head_state_count(struct catalog *catalog, const char *head, int64_t since,
		     struct head_state_counts *counts, struct error *err);

/*
 * Call before storing @photo. If its path held other bytes with taught labels, they pass to the
 * new ones: flagged, unless the fingerprint or @backbone's features say it is the same picture.
 */
int taught_follow_path(struct catalog *catalog, const struct backbone *backbone,
		       const struct photo *photo, struct error *err);

/* A content that has taught labels, and what would tell it if its bytes changed. */
struct taught_picture {
	int64_t content, area, fingerprint;
	int64_t sequence; /* when it was last taught */
	int width;
	char taken[TAKEN_SIZE];
};

/*
 * Those whose labels have not passed to a later edit, in order of area, for the caller to free.
 * Unless @deleted_after is -1, only those whose last path was found deleted after that cursor.
 */
int taught_list_pictures(struct catalog *catalog, int64_t deleted_after,
			 struct taught_picture **pictures, size_t *count, struct error *err);

/* @from has become @to at another path. Its labels pass on as they do at the same one. */
int taught_follow_move(struct catalog *catalog, const struct backbone *backbone, int64_t from,
		       int64_t to, struct error *err);
