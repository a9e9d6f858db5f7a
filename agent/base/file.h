/* SPDX-License-Identifier: MIT */
/* Whole reads, whole writes, and files that appear complete or not at all. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/path.h"
#include "base/word_list.h"

/* These return a negative errno and no message, since they do not know the file's name. */
int file_read_at(int fd, void *data, size_t size, off_t offset); /* -ENODATA at the end */
int file_write_at(int fd, const void *data, size_t size, off_t offset);

/* Open a regular file for reading, never waiting on a pipe. Returns the descriptor. */
int file_open_regular(const char *path, size_t *size, struct error *err);

/* Read a file of at most @limit bytes, with a NUL after it. The caller frees *@data. */
int file_load(const char *path, size_t limit, char **data, size_t *size, struct error *err);

/* The same from @fd, which this closes, and which may be a negative errno instead. */
int file_load_opened(int fd, const char *path, size_t limit, char **data, size_t *size,
		     struct error *err);

/* A file in @folder that is gone once it is closed. Returns the descriptor. */
int file_open_nameless(const char *folder, struct error *err);

/* Make a folder with @mode, and any missing parents with the default mode. */
int file_make_folders(const char *path, mode_t mode, struct error *err);

/* If we are root, give @path to the owner of its folder, who may have to write it later. */
void file_inherit_owner(const char *path);

/*
 * Give the new file or folder @fd the owner, group and permissions of @model, whatever the umask,
 * as far as we may set them. It stays as it is if there is no @model.
 */
void file_copy_access(int fd, const char *model);

/* Add the names in @folder that match the shell's @pattern. A missing folder has none. */
int file_list_folder(struct word_list *names, const char *folder, const char *pattern,
		     struct error *err);

/* Make a folder's entries durable. */
int file_sync_folder(const char *path, struct error *err);

/* A file being written under another name. Either commit or abandon it. */
struct draft {
	FILE *stream;
	char path[PATH_MAX];
	char temporary[PATH_MAX]; /* empty when @path is a device or a pipe, written in place */
};

int draft_open(struct draft *draft, const char *path, struct error *err);
/* The same, but only its owner may open it until the caller changes its mode. */
int draft_open_private(struct draft *draft, const char *path, struct error *err);
int draft_commit(struct draft *draft, struct error *err);
void draft_abandon(struct draft *draft);
