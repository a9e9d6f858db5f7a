/* SPDX-License-Identifier: MIT */
/*
 * A source holds objects, which are named by absolute paths. Everything that touches a library
 * goes through its table of operations. Any threads may call them.
 */
#pragma once

#include <limits.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/photo.h"
#include "source/walk.h"

enum object_presence {
	PRESENCE_THERE,
	PRESENCE_DELETED,
	PRESENCE_UNREACHABLE, /* nobody can tell, as when a mount is missing */
};

enum change_kind {
	CHANGE_PATH, /* @path was written, made, moved or deleted */
	CHANGE_REWRITTEN, /* @path was written, whatever its stamp says */
	CHANGE_INODE, /* likewise, but all that is known of the object is its inode, in @number */
	CHANGE_UNKNOWN, /* anything may have changed, so list it all */
	CHANGE_HIDDEN, /* other paths may now be hidden by links and cache markers */
	CHANGE_METHODS, /* @number is the set of enum watch_method that is now in use */
};

enum watch_method {
	WATCH_MODULE = 1 << 0,
	WATCH_FANOTIFY = 1 << 1,
	WATCH_SCAN = 1 << 2,
};

struct source_change {
	enum change_kind kind;
	int64_t number;
	char path[PATH_MAX];
};

struct queue;
struct read_request;
struct reader;
struct source;

/* The functions below say what each does. */
struct source_operations {
	int (*list)(struct source *source, struct walk *walk, struct error *err);
	enum object_presence (*presence)(struct source *source, const char *path,
					 size_t mount_length);
	int (*stat)(struct source *source, const char *path, struct stamp *stamp);
	int (*read)(struct source *source, const char *path, size_t limit, struct bytes *bytes,
		    struct error *err);
	ssize_t (*read_start)(struct source *source, const char *path, void *data, size_t size);
	/* See reader_run(). */
	void (*read_many)(struct reader *reader, struct queue *requests, struct queue *finished);
	int (*next_change)(struct source *source, struct source_change *change);
	void (*acknowledge)(struct source *source, const struct read_request *request);
};

struct source {
	const struct source_operations *operations;
	int changes; /* polls as readable when there is a change; -1 if it is not watched */
};

/* Visit each object below the walk's roots once, in order of name. */
static inline int source_list(struct source *source, struct walk *walk, struct error *err)
{
	return source->operations->list(source, walk, err);
}

/* @mount_length is what the listing gave while the object was there, or 0. */
static inline enum object_presence source_presence(struct source *source, const char *path,
						   size_t mount_length)
{
	return source->operations->presence(source, path, mount_length);
}

/* Returns 0, -EISDIR for a folder, -EXDEV if @path is outside the source, or another errno. */
static inline int source_stat(struct source *source, const char *path, struct stamp *stamp)
{
	return source->operations->stat(source, path, stamp);
}

/*
 * Read a whole object of at most @limit bytes on the calling thread. @bytes must be empty, and
 * stays so on failure. For many objects at once, see source/reader.h.
 */
static inline int source_read(struct source *source, const char *path, size_t limit,
			      struct bytes *bytes, struct error *err)
{
	return source->operations->read(source, path, limit, bytes, err);
}

/* Read up to @size bytes from the start of an object. Returns how many, or a negative errno. */
static inline ssize_t source_read_start(struct source *source, const char *path, void *data,
					size_t size)
{
	return source->operations->read_start(source, path, data, size);
}

/* For a source that is watched, and one thread. It fails once the watching has ended. */
static inline int source_next_change(struct source *source, struct source_change *change)
{
	return source->operations->next_change(source, change);
}

/* What @request read is now stored, so the change that led to it need not be reported again. */
static inline void source_acknowledge(struct source *source, const struct read_request *request)
{
	source->operations->acknowledge(source, request);
}
