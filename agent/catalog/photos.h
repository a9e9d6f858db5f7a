/* SPDX-License-Identifier: MIT */
/*
 * Photos. A content is one sequence of bytes, named by its SHA-256, and is what features and
 * labels belong to. A photo is a path that holds a content, or held one.
 *
 * Functions that find something return 1 if they did, 0 if not, or an error. Those that change
 * something need a write transaction.
 */
#pragma once

#include "base/digest.h"
#include "base/photo.h"
#include "catalog/catalog.h"

#define PHOTO_ERROR_SIZE 256

/* An error that is put down to the decoders of the next run that meets it. */
#define CODECS_OF_NEXT_RUN (-1)

struct content {
	int64_t id; /* 0 if it is not in the catalog; never used twice */
	struct digest digest;
	int64_t fingerprint; /* of its picture data; 0 if it was last read for a format 1 catalog */
	struct photo_facts facts;
	char error[PHOTO_ERROR_SIZE]; /* why it cannot be decoded, or empty */
	uint64_t error_pixel_limit; /* if not 0, a higher limit than this may cure the error */
	int64_t error_codecs; /* the version of the decoders that failed; another may cure it too */
};

struct photo {
	int64_t id;
	const char *path; /* NULL once it is forgotten */
	size_t mount_length;
	struct stamp stamp;
	bool deleted;
	char error[PHOTO_ERROR_SIZE]; /* why its content is not known, or empty */
	bool error_may_pass; /* it may well decode a little later; this is not stored */
	struct content content;
};

/* Why the photo has no labels, or NULL. */
static inline const char *photo_problem(const struct photo *photo)
{
	if (*photo->error)
		return photo->error;
	return *photo->content.error ? photo->content.error : NULL;
}

/* The photos that an agent shows to others. It is called on the connection's thread. */
struct photo_scope {
	bool (*contains)(struct photo_scope *scope, const char *path);
};

/*
 * From now on, this connection's visits, lists and look-ups by id pass over the photos outside
 * @scope, which must outlive it. Nothing stored changes, and taught labels still count.
 */
void photos_set_scope(struct catalog *catalog, struct photo_scope *scope);

/*
 * If the scope's @settings are not those of the last call, make every older cursor get all rows
 * again, so that its holder learns which photos have come and gone. No transaction may be open.
 */
int photos_record_scope(struct catalog *catalog, const struct digest *settings, struct error *err);

int content_find(struct catalog *catalog, struct content *content, const struct digest *digest,
		 struct error *err);

/* Add or update a content, and set its id. An error never replaces an earlier success. */
int content_store(struct catalog *catalog, struct content *content, struct error *err);

/* Record that the rows of a content's photos have changed. */
int content_touch(struct catalog *catalog, int64_t content, struct error *err);

/* @photo->path becomes @path itself. */
int photo_find(struct catalog *catalog, struct photo *photo, const char *path, struct error *err);

/* @path is room for its path. One that was forgotten is not found. */
int photo_find_by_id(struct catalog *catalog, struct photo *photo, int64_t id, char path[PATH_MAX],
		     struct error *err);

/* Add or update a photo, and set its id. Its content must have been stored. */
int photo_store(struct catalog *catalog, struct photo *photo, struct error *err);
int photo_mark_deleted(struct catalog *catalog, int64_t id, struct error *err);

/* @photo lasts for the call. A result other than zero ends the visits, and is returned. */
typedef int photo_visitor(void *context, const struct photo *photo);

/* The photos that are not deleted and are @root or lie below it, in order of path. */
int photos_visit_within(struct catalog *catalog, const char *root, photo_visitor *visit,
			void *context, struct error *err);
int photos_count_within(struct catalog *catalog, const char *root, int64_t *count,
			struct error *err);

/* Up to @limit that are not deleted, in order of path from after @path, which may be "". */
int photos_visit_following(struct catalog *catalog, const char *path, int64_t limit,
			   photo_visitor *visit, void *context, struct error *err);

/* Up to @limit of the photos that hold @content, oldest first. */
int photos_visit_holding(struct catalog *catalog, int64_t content, int64_t limit,
			 photo_visitor *visit, void *context, struct error *err);

/* The same, followed by those outside the scope. These are to be read, and not to be shown. */
int photos_visit_sources(struct catalog *catalog, int64_t content, int64_t limit,
			 photo_visitor *visit, void *context, struct error *err);

/* Those that are not deleted, the last to come into the catalog first. */
int photos_visit_newest(struct catalog *catalog, photo_visitor *visit, void *context,
			struct error *err);

/*
 * Up to @limit that are not deleted, by id from above @after. With a @head, only those taught to
 * it.
 */
int photos_visit_after(struct catalog *catalog, int64_t after, int64_t limit, const char *head,
		       photo_visitor *visit, void *context, struct error *err);

/*
 * The content of each photo that is not deleted, in order, for the caller to free. Copies repeat
 * theirs.
 */
int photos_list_contents(struct catalog *catalog, int64_t **contents, size_t *count,
			 struct error *err);

/* The contents of all photos that are not deleted and have changed after @cursor; likewise. */
int photos_list_changed_contents(struct catalog *catalog, int64_t cursor, int64_t **contents,
				 size_t *count, struct error *err);

/* Those with this inode number, on whatever device. It reads every row. */
int photos_visit_by_inode(struct catalog *catalog, int64_t inode, photo_visitor *visit,
			  void *context, struct error *err);

/*
 * The photos whose rows have changed after @cursor, deleted ones too, oldest change first. One
 * outside the scope comes as a forgotten one does, with its id alone.
 */
int photos_visit_changed(struct catalog *catalog, int64_t cursor, photo_visitor *visit,
			 void *context, struct error *err);

/* The cursor that stands for now. */
int photos_cursor(struct catalog *catalog, int64_t *cursor, struct error *err);
