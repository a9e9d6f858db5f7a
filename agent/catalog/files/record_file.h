/* SPDX-License-Identifier: MIT */
/*
 * What segments of features and packs of copies have in common: a checksummed header, and then
 * records that are synced before the database names them. For one thread at a time.
 */
#pragma once

#include <sys/types.h>

#include "base/path.h"

#define RECORD_FILE_VERSION 1

/* Each header starts with this, and ends with the XXH3-64 of all its earlier bytes. */
struct record_file_start {
	char magic[8];
	uint32_t version;
};

struct record_file {
	char path[PATH_MAX];
	int fd; /* -1 if the file is missing */
	size_t header_size;
	bool header_damaged; /* when it was opened */
	bool dirty, new_name; /* its data, or its name, has yet to be synced */
};

/*
 * Open @file->path, and fill in the checksum of the @header that it should have. For writing, the
 * file is made or its header mended as needed, and it gets the permissions of its folder. For
 * reading, a missing file is one whose records are all damaged. On failure too, close it.
 */
int record_file_open(struct record_file *file, void *header, size_t header_size, bool writable,
		     struct error *err);
void record_file_close(struct record_file *file);

int record_file_write(struct record_file *file, const void *data, size_t size, off_t offset,
		      struct error *err);

/* Make what was written durable. */
int record_file_sync(struct record_file *file, struct error *err);

/*
 * Returns 1 with the *@size of the file @name that the database has committed, which is 0 if it
 * should not exist. Returns 0 if @name is no record file's.
 */
typedef int record_file_sizer(void *context, const char *name, int64_t *size, struct error *err);

/* Shorten or remove each record file in @folder. None may grow meanwhile. */
int record_files_trim(const char *folder, record_file_sizer *sizer, void *context,
		      struct error *err);
