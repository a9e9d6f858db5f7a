/* SPDX-License-Identifier: MIT */
/* The folders that the agent serves, and the mounts that they lie on. For the watcher. */
#pragma once

#include <fcntl.h>
#include <sys/statfs.h>
#include <sys/types.h>

#include "base/path.h"
#include "include/uapi/ndpipe.h"
#include "source/filter.h"

struct watcher_config {
	struct word_list libraries;
	struct filter filter;
	const char *state; /* the catalog's folder */
	int64_t settle_seconds, rescan_seconds; /* the second may be 0, for the default */
	bool no_fanotify, no_scan;

	/* What a file is, going by its name or by its first bytes. */
	bool (*is_photo_name)(const char *path);
	bool (*is_sidecar_name)(const char *path);
	bool (*sniff)(int fd, enum ndpipe_format *format); /* returns whether it is a picture */
};

/*
 * Warn of any that is missing, and refuse two names for one, since events would update only one.
 * Then resolve the exclusions against them.
 */
int libraries_check(const struct word_list *libraries, struct filter *filter, struct error *err);

/* Whether @path is absolute, has no "..", and lies in a library. */
bool libraries_contain(const struct watcher_config *config, const char *path);

/* Open a file, unless links lead it out of the libraries or to an excluded one: that is -EXDEV. */
int libraries_open(const struct watcher_config *config, const char *path);

/* Whether links lead @path out of the libraries, or to what is excluded. */
bool libraries_refuse_link(const struct watcher_config *config, const char *path);

/* The name that a library gives the file at the real path @real. False if it is not wanted. */
bool libraries_name(const struct watcher_config *config, const char *real, char path[PATH_MAX]);

/* Whether a scan would reach the folder at the real path @real, if no folder were a cache. */
bool libraries_reach_by_name(const struct watcher_config *config, const char *real);

/* A filesystem that holds some of a library. No descriptor is kept: that would pin the mount. */
struct volume {
	char path[PATH_MAX]; /* a folder on it */
	dev_t device;
	struct statfs info;
};

/* For the caller to free. */
int libraries_volumes(const struct watcher_config *config, struct volume **volumes, size_t *count);

/* The real path behind a file handle. -ENODATA if the file exists, but its name is not cached. */
int volume_resolve(const struct volume *volume, struct file_handle *handle, char real[PATH_MAX]);

/* The same, from the identity in a tag. */
int volume_resolve_inode(const struct volume *volume, uint64_t inode, uint32_t generation,
			 char real[PATH_MAX]);
