// SPDX-License-Identifier: MIT
#include "source/filter.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/path.h"
#include "base/text.h"

static const char *const default_files[] = { "._*", ".trashed-*", ".pending-*" };

static const char *const default_folders[] = {
	".*", /* .zfs, .snapshots, .git, .thumbnails, .Trash-1000, .@__thumb */
	"@eaDir",
	"#recycle",
	"#snapshot",
	"@Recycle",
	"@Recently-Snapshot",
	"@__thumb", /* NAS */
	"$RECYCLE.BIN",
	"System Volume Information",
	"lost+found",
	"__MACOSX",
	"thumbs",
	"thumbnails",
	"thumbnails_big",
	"square_thumbnails",
	"square_thumbnails_small",
	"*.lrdata", /* Lightroom */
	"*.photoslibrary/resources", /* Apple Photos */
	"appdata_*/preview", /* Nextcloud */
};

/* A folder that holds one of these is a cache: by a common convention, and by PhotoPrism's. */
static const char *const cache_markers[] = { "CACHEDIR.TAG", ".ppstorage" };

static bool is_ascii(const char *text)
{
	while (*text && !(*text & 0x80))
		text++;
	return !*text;
}

/* A name such as "Trip [2019]" also matches itself. */
static bool matches_bytes(const char *pattern, const char *name)
{
	return !fnmatch(pattern, name, FNM_CASEFOLD) || !strcasecmp(pattern, name);
}

/* NULL if it is not UTF-8. */
static char *fold(const char *text, utf8proc_option_t more)
{
	utf8proc_uint8_t *folded = NULL;

	utf8proc_map((const utf8proc_uint8_t *)text, 0, &folded,
		     UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD |
			     more);
	return (char *)folded;
}

/* A Mac stores an accent apart from its letter, and a keyboard types the two as one. */
static bool matches_folded(const char *pattern, const char *name)
{
	char *folded_pattern = fold(pattern, 0), *folded_name = fold(name, 0);
	bool same = folded_pattern && folded_name && matches_bytes(folded_pattern, folded_name);

	free(folded_name);
	free(folded_pattern);
	return same;
}

/* Tidy @given into @pattern, and return the part of @path that it is compared with. */
static const char *align(char pattern[PATH_MAX], const char *given, const char *path)
{
	size_t length, start = strlen(path);
	int names = 1;

	given += strncmp(given, "./", 2) ? 0 : 2;
	length = strlen(given);

	while (length > 1 && given[length - 1] == '/')
		length--;
	text_copy_sized(pattern, MIN(length + 1, PATH_MAX), given);
	for (const char *at = pattern; *at; at++)
		names += *at == '/';
	while (start && (path[start - 1] != '/' || --names))
		start--;
	return *pattern == '/' ? path : path + start;
}

bool filter_matches(const char *given, const char *path)
{
	char pattern[PATH_MAX];

	path = align(pattern, given, path);
	return matches_bytes(pattern, path) ||
		(!is_ascii(pattern) && matches_folded(pattern, path));
}

/* Take the backslashes out of @pattern. Returns false if it has a wildcard. */
static bool make_literal(char *pattern)
{
	char *out = pattern;

	for (const char *at = pattern; *at; at++) {
		if (strchr(FILTER_WILDCARDS, *at))
			return false;
		at += *at == '\\' && at[1];
		*out++ = *at;
	}
	*out = '\0';
	return true;
}

/* Short names are often alike by chance, as "tmp" and "bmp" are. */
static bool is_misspelling(const char *typed, const char *path)
{
	size_t length = MAX(strlen(path_name(typed)), strlen(path_name(path)));
	size_t allowed = (length >= 4) + (length >= 8);

	for (; *typed && *typed == *path; typed++)
		path++;
	return strlen(typed) < TEXT_EDIT_SIZE && strlen(path) < TEXT_EDIT_SIZE &&
		text_edit_distance(typed, path) <= allowed;
}

bool filter_nearly_matches(const char *given, const char *path)
{
	char pattern[PATH_MAX], *folded_pattern, *folded_path;
	size_t length;
	bool near;

	path = align(pattern, given, path);
	length = strlen(pattern);
	if (length > 2 &&
	    !strcmp(pattern + length - 2, ".*")) { /* meant as a regular expression? */
		pattern[length - 2] = '\0';
		return make_literal(pattern) && matches_bytes(pattern, path);
	}
	if (!make_literal(pattern))
		return false;
	folded_pattern = fold(pattern, UTF8PROC_STRIPMARK);
	folded_path = fold(path, UTF8PROC_STRIPMARK);
	path = folded_path ?: path;
	near = is_misspelling(folded_pattern ?: pattern, path);
	free(folded_path);
	free(folded_pattern);
	return near;
}

static bool any_matches(const char *const *patterns, size_t count, const char *path)
{
	for (size_t i = 0; i < count; i++)
		if (filter_matches(patterns[i], path))
			return true;
	return false;
}

bool filter_is_cache_marker(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(cache_markers); i++)
		if (!strcmp(name, cache_markers[i]))
			return true;
	return false;
}

static bool is_cache(const char *folder)
{
	char path[PATH_MAX];
	struct error ignored;

	for (size_t i = 0; i < ARRAY_SIZE(cache_markers); i++)
		if (!path_format(path, &ignored, "%s/%s", folder, cache_markers[i]) &&
		    !access(path, F_OK))
			return true;
	return false;
}

bool filter_excludes(const struct filter *filter, const char *path, bool folder)
{
	if (any_matches((const char **)filter->included.words, filter->included.count, path))
		return false;
	if (any_matches((const char **)filter->excluded.words, filter->excluded.count, path))
		return true;
	if (filter->no_defaults)
		return false;
	if (!folder)
		return any_matches(default_files, ARRAY_SIZE(default_files), path);
	return any_matches(default_folders, ARRAY_SIZE(default_folders), path) ||
		(!filter->by_name_only && is_cache(path));
}

bool filter_blocks(const struct filter *filter, const char *root, const char *path, bool folder)
{
	char at[PATH_MAX];

	text_copy(at, path);
	for (; strlen(at) > strlen(root); path_to_parent(at), folder = true)
		if (filter_excludes(filter, at, folder))
			return true;
	return false;
}
