// SPDX-License-Identifier: MIT
#include "source/file/walk.h"

#include <dirent.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/path.h"
#include "base/text.h"
#include "source/file/sorted_folder_names.h"
#include "source/file/mount.h"

#define LINK_HOPS 40 /* as many as the kernel follows */

/* A folder that the walk is inside. */
struct level {
	struct listing *listing;
	size_t path_length, mount_length;
	dev_t device;
	int64_t inode;
	bool through_link;
};

struct walker {
	struct walk *walk;
	struct error *err;
	char path[PATH_MAX + NAME_MAX + 2];
	struct level *levels;
	size_t depth;
	const char *root; /* that is being walked */
	struct word_list folder_roots; /* each root that is a folder, and then its real path */

	/* Sets of paths, for tsearch(). */
	void *named; /* the roots as given */
	void *walked; /* those of them that have had their turn */
	/* The real paths of the roots, and of the links' targets, that are folders. */
	void *claimed;
};

static int compare_paths(const void *a, const void *b)
{
	return strcmp(a, b);
}

static bool set_has(void *const *set, const char *path)
{
	return tfind(path, set, compare_paths);
}

static int set_add(void **set, const char *path, struct error *err)
{
	char *copy;

	if (set_has(set, path))
		return 0;
	copy = strdup(path);
	if (copy && tsearch(copy, set, compare_paths))
		return 0;
	free(copy);
	return error_memory(err);
}

/* Whether walking one of the folders in @set leads down to @path. */
static bool reached_from(const struct walker *walker, void *const *set, const char *path,
			 bool folder)
{
	char above[PATH_MAX];

	text_copy(above, path);
	while (path_to_parent(above))
		if (set_has(set, above))
			return !filter_blocks(walker->walk->filter, above, path, folder);
	return false;
}

static int report(struct walker *walker, struct walk_entry *entry, const char *problem)
{
	entry->problem = problem;
	return walker->walk->visit(walker->walk, entry);
}

/* Whether the folder at @real is one that the walk is inside, or holds one. */
static bool encloses_walk(const struct walker *walker, const char *real)
{
	char inside[PATH_MAX], real_inside[PATH_MAX];

	for (size_t i = 0; i < walker->depth; i++) {
		text_copy_sized(inside, walker->levels[i].path_length + 1, walker->path);
		if (realpath(inside, real_inside) && path_within(real_inside, real))
			return true;
	}
	return false;
}

/* Returns 1 if the folder is this path's to walk, and 0 if another path covers it. */
static int claim_folder(struct walker *walker, const struct walk_entry *entry, bool link)
{
	char real[PATH_MAX];
	int ret;

	if (!walker->depth)
		return 1;
	if (link && walker->walk->plain_folders)
		return 0;
	for (size_t i = 0; i < walker->depth; i++)
		if (walker->levels[i].device == entry->device &&
		    walker->levels[i].inode == entry->stamp.inode)
			return 0;
	if ((!link && !walker->levels[walker->depth - 1].through_link) ||
	    !realpath(walker->path, real))
		return 1;
	if (set_has(&walker->claimed, real))
		return 0;
	if (!link)
		return 1;
	if (reached_from(walker, &walker->claimed, real, true) || encloses_walk(walker, real))
		return 0;
	ret = set_add(&walker->claimed, real, walker->err);
	return ret ?: 1;
}

static int enter_folder(struct walker *walker, struct walk_entry *entry, bool link)
{
	bool through_link =
		walker->depth && (link || walker->levels[walker->depth - 1].through_link);
	struct listing *listing;
	struct level *level;
	int ret;

	ret = claim_folder(walker, entry, link);
	if (ret <= 0)
		return ret;
	ret = listing_open(&listing, walker->path);
	if (ret)
		return report(walker, entry, strerrordesc_np(-ret));
	level = array_append(walker->levels, walker->depth);
	if (!level) {
		listing_close(listing);
		return error_memory(walker->err);
	}
	*level = (struct level){
		.listing = listing,
		.path_length = walker->path[1] ? strlen(walker->path) : 0,
		.mount_length = entry->mount_length,
		.device = entry->device,
		.inode = entry->stamp.inode,
		.through_link = through_link,
	};
	if (mount_is_root(walker->path))
		level->mount_length = level->path_length;
	return 0;
}

/*
 * Whether the user's exclusions cover @target, which a link leads to. The defaults do not count,
 * since git-annex's links lead into a hidden folder.
 */
static bool is_excluded_target(const struct walker *walker, const char *target)
{
	const struct word_list *roots = &walker->folder_roots;
	struct filter filter = *walker->walk->filter;
	char path[PATH_MAX];
	struct error ignored;
	bool in_a_root = false;

	filter.no_defaults = true;
	for (size_t i = 0; i < roots->count; i += 2) {
		const char *name = roots->words[i], *real = roots->words[i + 1];

		if (!path_within(target, real) ||
		    path_format(path, &ignored, "%s%s", name[1] ? name : "",
				target + (real[1] ? strlen(real) : 0)))
			continue;
		if (!filter_blocks(&filter, name, path, false))
			return false;
		in_a_root = true;
	}
	if (in_a_root || !realpath(walker->root, path))
		return in_a_root;

	/* The folders that hold the root were the user's own choice, whatever their names. */
	while (!path_within(target, path))
		path_to_parent(path);
	return filter_blocks(&filter, path, target, false);
}

/* Replace the link at @path with what it names, which may be a link too. False if it is none. */
static bool follow_link_once(char path[PATH_MAX])
{
	char text[PATH_MAX] = "", folder[PATH_MAX] = "";
	struct error ignored;

	if (readlink(path, text, sizeof(text) - 1) < 0)
		return false;
	path_to_parent(path);
	if (*text != '/' && !realpath(path, folder))
		return false;
	return !path_format(path, &ignored, "%s/%s", folder, text) &&
		!path_absolute(text, path, &ignored) && !path_format(path, &ignored, "%s", text);
}

/* Whether links lead walker->path to or through something that the user has excluded. */
static bool leads_to_excluded(const struct walker *walker, bool link)
{
	char target[PATH_MAX];

	if (walker->walk->plain_folders || !walker->walk->filter->excluded.count ||
	    !(link || walker->levels[walker->depth - 1].through_link))
		return false;
	text_copy(target, walker->path);
	for (int hops = 0; link && hops < LINK_HOPS && follow_link_once(target); hops++)
		if (is_excluded_target(walker, target))
			return true;
	return realpath(walker->path, target) && is_excluded_target(walker, target);
}

/* Deal with whatever is at walker->path. @type is what its folder said that it is. */
static int examine(struct walker *walker, unsigned char type, size_t mount_length)
{
	struct walk_entry entry = { .path = walker->path,
				    .mount_length = mount_length,
				    .named = !walker->depth };
	struct walk *walk = walker->walk;
	struct stat info = { 0 };
	bool link = false, excluded;
	int failure = 0;

	if (type == DT_REG && walk->names_only) {
		info.st_mode = S_IFREG;
	} else if (lstat(walker->path, &info)) {
		failure = errno;
	} else if (S_ISLNK(info.st_mode)) {
		link = true;
		failure = stat(walker->path, &info) ? errno : 0;
	}
	if (failure == ENOENT && !link && !entry.named) /* deleted since it was listed */
		return 0;

	entry.stamp = stamp_from_stat(&info);
	entry.device = info.st_dev;
	entry.folder = failure ? type == DT_DIR : S_ISDIR(info.st_mode);
	excluded = !entry.named &&
		(filter_excludes(walk->filter, walker->path, entry.folder) ||
		 leads_to_excluded(walker, link));
	if (walk->notice && (excluded ? entry.folder : link)) {
		int ret = walk->notice(walk, walker->path, excluded);

		if (ret)
			return ret;
	}
	if (excluded) {
		walk->excluded++;
		return 0;
	}
	if (failure)
		return report(walker, &entry,
			      link && failure == ENOENT ?
				      "dangling link: its target does not exist" :
				      strerrordesc_np(failure));
	if (entry.folder)
		return enter_folder(walker, &entry, link);
	return report(walker, &entry, S_ISREG(info.st_mode) ? NULL : "not a regular file");
}

static int step(struct walker *walker)
{
	const struct level *level = &walker->levels[walker->depth - 1];
	struct walk_entry folder = { .path = walker->path, .folder = true };
	char *end = walker->path + level->path_length;
	unsigned char type;
	const char *name;
	int ret;

	ret = listing_next(level->listing, &name, &type);
	if (ret > 0) {
		*end = '/';
		text_copy_sized(end + 1, NAME_MAX + 1, name);
		return examine(walker, type, level->mount_length);
	}
	*end = '\0';
	listing_close(level->listing);
	walker->depth--;
	return ret ? report(walker, &folder, strerrordesc_np(-ret)) : 0;
}

static bool is_folder(const char *path)
{
	struct stat info;

	return !stat(path, &info) && S_ISDIR(info.st_mode);
}

/* Whether the walk of another root comes by @root, under that very name. */
static bool within_other_root(const struct walker *walker, const char *root)
{
	struct stat info;

	return !lstat(root, &info) && reached_from(walker, &walker->named, root, is_folder(root));
}

static int walk_root(struct walker *walker, const char *root)
{
	struct walk *walk = walker->walk;
	int ret;

	if (set_has(&walker->walked, root) || within_other_root(walker, root))
		return 0;
	text_copy(walker->path, root);
	walker->root = root;
	ret = set_add(&walker->walked, root, walker->err);
	if (!ret)
		ret = examine(walker, DT_UNKNOWN, mount_prefix_length(root));
	while (!ret && walker->depth)
		ret = step(walker);
	if (!ret && walk->finish_root)
		ret = walk->finish_root(walk, root);
	return ret;
}

static int claim_roots(struct walker *walker)
{
	const struct walk *walk = walker->walk;
	char real[PATH_MAX];
	int ret = 0;

	for (size_t i = 0; !ret && i < walk->root_count; i++)
		ret = set_add(&walker->named, walk->roots[i], walker->err);
	for (size_t i = 0; !ret && i < walk->root_count; i++) {
		const char *root = walk->roots[i];

		if (!is_folder(root) || within_other_root(walker, root) || !realpath(root, real))
			continue;
		ret = set_add(&walker->claimed, real, walker->err);
		if (!ret)
			ret = word_list_add_copy(&walker->folder_roots, root, walker->err);
		if (!ret)
			ret = word_list_add_copy(&walker->folder_roots, real, walker->err);
	}
	return ret;
}

int walk_run(struct walk *walk, struct error *err)
{
	struct walker walker = { .walk = walk, .err = err };
	int ret = claim_roots(&walker);

	for (size_t i = 0; !ret && i < walk->root_count; i++)
		ret = walk_root(&walker, walk->roots[i]);
	while (walker.depth)
		listing_close(walker.levels[--walker.depth].listing);
	free(walker.levels);
	word_list_release(&walker.folder_roots);
	tdestroy(walker.named, free);
	tdestroy(walker.walked, free);
	tdestroy(walker.claimed, free);
	return ret;
}
