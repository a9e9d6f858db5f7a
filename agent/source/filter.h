/* SPDX-License-Identifier: MIT */
/*
 * Which files and folders a walk leaves out: thumbnails, snapshots, bins, and the user's choices.
 */
#pragma once

#include "base/settings.h"

/*
 * Shell patterns, in any letter case. One without a slash matches a name; one with slashes
 * matches the end of a path, or the whole path if it starts with one.
 */
struct filter {
	struct word_list excluded, included; /* an inclusion wins over any exclusion */
	bool no_defaults; /* only @excluded leaves anything out */
	bool by_name_only; /* look for no cache's marker, and so touch no disk */
};

#define FILTER_WILDCARDS "*?["

bool filter_matches(const char *pattern, const char *path);

/*
 * Whether @pattern has no wildcard, and would match but for accents and a typing error or two; or
 * is the very name with ".*" after it.
 */
bool filter_nearly_matches(const char *pattern, const char *path);

/* Whether a file of this name makes its folder a cache. */
bool filter_is_cache_marker(const char *name);

bool filter_excludes(const struct filter *filter, const char *path, bool folder);

/* Whether a walk from @root down to @path, which lies within it, would stop on the way. */
bool filter_blocks(const struct filter *filter, const char *root, const char *path, bool folder);
