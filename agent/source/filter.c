// SPDX-License-Identifier: MIT
#include "source/filter.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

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

static bool matches(const char *given, const char *path)
{
	size_t length, start = strlen(path);
	char pattern[PATH_MAX];
	int names = 1;

	given += strncmp(given, "./", 2) ? 0 : 2;
	length = strlen(given);

	while (length > 1 && given[length - 1] == '/')
		length--;
	text_copy_sized(pattern, MIN(length + 1, sizeof(pattern)), given);
	for (const char *at = pattern; *at; at++)
		names += *at == '/';
	while (start && (path[start - 1] != '/' || --names))
		start--;
	return !fnmatch(pattern, *pattern == '/' ? path : path + start, FNM_CASEFOLD);
}

static bool any_matches(const char *const *patterns, size_t count, const char *path)
{
	for (size_t i = 0; i < count; i++)
		if (matches(patterns[i], path))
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
	if (!folder)
		return any_matches(default_files, ARRAY_SIZE(default_files), path);
	return any_matches(default_folders, ARRAY_SIZE(default_folders), path) || is_cache(path);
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
