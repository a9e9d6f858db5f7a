/* SPDX-License-Identifier: MIT */
/* What a listing of a source is asked for, and what it gives. */
#pragma once

#include "base/error.h"
#include "base/photo.h"
#include "source/filter.h"

/* Valid during the visit. */
struct walk_entry {
	const char *path;
	size_t mount_length; /* so much of @path names the root of its mount; 0 for "/" */
	bool named; /* it is itself one of the roots */
	bool folder; /* folders are visited only if they cannot be listed */
	const char *problem; /* why it cannot be read, or NULL */
	struct stamp stamp; /* if it can */
	dev_t device; /* of a file */
};

struct walk {
	char *const *roots; /* absolute paths */
	size_t root_count;
	const struct filter *filter;
	bool plain_folders; /* follow no link to a folder but a root; judge no link by its target */
	bool names_only; /* leave out @stamp where that saves a system call */

	/* A result other than zero ends the walk, and is returned. */
	int (*visit)(struct walk *walk, const struct walk_entry *entry);
	int (*finish_root)(struct walk *walk, const char *root); /* may be NULL */

	/* For each link that is not left out, and each folder that is. It may be NULL. */
	int (*notice)(struct walk *walk, const char *path, bool excluded);

	uint64_t excluded; /* files and folders that the filter left out */
};
