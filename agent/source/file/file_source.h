/* SPDX-License-Identifier: MIT */
/*
 * A source whose objects are files. A command opens them itself. The agent's worker may not, and
 * has its watcher open them; either way, they are then read by the same code.
 */
#pragma once

#include "include/uapi/ndpipe.h"
#include "source/source.h"

struct file_source {
	struct source source;

	/*
	 * Returns a descriptor for reading, or a negative errno. With @version, the caller means to
	 * read all of the file: it gets the tag's version, or a sequence of 0, and -ETXTBSY if it
	 * had better wait.
	 */
	int (*open)(struct file_source *files, const char *path, struct ndpipe_version *version);
	int module; /* /dev/ndpipe, or -1 */
};

static inline struct file_source *file_source_of(struct source *source)
{
	return container_of(source, struct file_source, source);
}

/* The files that this process may open. Nothing watches them. */
struct source *local_source(void);

/* Operations for the table of any file source. */
int file_source_read(struct source *source, const char *path, size_t limit, struct bytes *bytes,
		     struct error *err);
ssize_t file_source_read_start(struct source *source, const char *path, void *data, size_t size);
void file_source_read_many(struct reader *reader, struct queue *requests, struct queue *finished);
void file_source_acknowledge(struct source *source, const struct read_request *request);
