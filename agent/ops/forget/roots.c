// SPDX-License-Identifier: MIT
#include "ops/forget/roots.h"

#include <stdlib.h>

#include "base/text.h"
#include "catalog/forgotten.h"
#include "image/format.h"

/* Write @path, which lies within @from, as it would be within @to. */
static int move_path(char moved[PATH_MAX], const char *path, const char *from, const char *to,
		     struct error *err)
{
	const char *rest = path + (from[1] ? strlen(from) : 0);

	return path_format(moved, err, "%s%s", to[1] || !*rest ? to : "", rest);
}

/* Resolve the links in as much of @path as is a folder that exists. */
static int resolve_folders(char real[PATH_MAX], const char *path, struct error *err)
{
	char folder[PATH_MAX], target[PATH_MAX];
	struct stat info;

	text_copy(folder, path);
	while (!realpath(folder, target) || stat(target, &info) || !S_ISDIR(info.st_mode))
		if (!path_to_parent(folder))
			return path_format(real, err, "%s", path);
	return move_path(real, path, folder, target, err);
}

struct folder_search {
	struct forget_roots *roots;
	char last[PATH_MAX];
	struct error *err;
};

static int add_folder(struct forget_roots *roots, const char *folder, const char *target,
		      struct error *err)
{
	int ret;

	ret = word_list_add_copy(&roots->targets, target, err);
	if (ret)
		return ret;
	return word_list_add_copy(&roots->folders, folder, err);
}

static int add_linked_folder(void *context, const struct photo *photo)
{
	struct folder_search *search = context;
	char folder[PATH_MAX], target[PATH_MAX];

	text_copy(folder, photo->path);
	path_to_parent(folder);
	if (!strcmp(folder, search->last))
		return 0;
	text_copy(search->last, folder);
	if (!realpath(folder, target) || !strcmp(folder, target))
		return 0;
	return add_folder(search->roots, folder, target, search->err);
}

/*
 * An agent's paths start with its libraries. A command has to look at each of the catalog's
 * folders, some of which may be slow to answer, so it does that only for a @path with no photos.
 */
static int list_folders(struct forget_roots *roots, struct catalog_context *ctx, const char *path,
			struct error *err)
{
	struct folder_search search = { .roots = roots, .err = err };
	char target[PATH_MAX];
	int64_t known;
	int ret = 0;

	if (!ctx->libraries) {
		ret = photos_count_within(ctx->catalog, path, &known, err);
		if (ret || known)
			return ret;
		roots->has_folders = true;
		return photos_visit_within(ctx->catalog, "/", add_linked_folder, &search, err);
	}
	roots->has_folders = true;
	for (size_t i = 0; !ret && i < ctx->libraries->count; i++)
		if (realpath(ctx->libraries->words[i], target))
			ret = add_folder(roots, ctx->libraries->words[i], target, err);
	return ret;
}

int forget_roots_add(struct forget_roots *roots, struct catalog_context *ctx, const char *path,
		     struct error *err)
{
	char real[PATH_MAX], other[PATH_MAX];
	int ret;

	ret = word_list_add_copy(&roots->list, path, err);
	if (ret)
		return ret;
	/* A spelling that is too long cannot be in the catalog. */
	if (resolve_folders(real, path, err))
		return 0;
	if (strcmp(real, path) != 0)
		ret = word_list_add_copy(&roots->list, real, err);
	if (!ret && !roots->has_folders)
		ret = list_folders(roots, ctx, path, err);

	for (size_t i = 0; !ret && i < roots->folders.count; i++) {
		const char *folder = roots->folders.words[i], *target = roots->targets.words[i];

		if (path_within(target, real))
			text_copy(other, folder);
		else if (!path_within(real, target) || move_path(other, real, target, folder, err))
			continue;
		if (strcmp(other, path) != 0 && strcmp(other, real) != 0)
			ret = word_list_add_copy(&roots->list, other, err);
	}
	return ret;
}

struct unscanned_search {
	struct walk walk;
	struct catalog_context *ctx;
	struct word_list *found;
	struct error *err;
};

/* Returns 1 if the catalog has a photo at @path, and else 0. */
static int is_scanned(struct catalog *catalog, const char *path, struct error *err)
{
	struct photo photo;
	int ret = photo_find(catalog, &photo, path, err);

	return ret > 0 ? !photo.deleted : ret;
}

static int add_if_unscanned(struct walk *walk, const struct walk_entry *entry)
{
	struct unscanned_search *search = container_of(walk, struct unscanned_search, walk);
	enum name_kind kind = format_judge_name(entry->path);
	struct catalog *catalog = search->ctx->catalog;
	uint8_t start[FORMAT_SNIFF_SIZE];
	char real[PATH_MAX];
	int64_t mark;
	ssize_t size;
	int ret;

	if (entry->problem || kind == NAME_SIDECAR ||
	    catalog_locks_file(
		    catalog,
		    &(struct stat){ .st_dev = entry->device, .st_ino = entry->stamp.inode }))
		return 0;
	ret = is_scanned(catalog, entry->path, search->err);
	if (!ret && !resolve_folders(real, entry->path, search->err))
		ret = is_scanned(catalog, real, search->err);
	if (!ret)
		ret = forgotten_find_path(catalog, entry->path, &mark, search->err);
	if (ret)
		return MIN(ret, 0);
	if (kind == NAME_UNKNOWN) {
		size = source_read_start(search->ctx->source, entry->path, start, sizeof(start));
		if (size <= 0 || format_sniff(start, size) == FORMAT_NONE)
			return 0;
	}
	return word_list_add_copy(search->found, entry->path, search->err);
}

int forget_roots_add_unscanned(struct forget_roots *roots, struct catalog_context *ctx,
			       size_t first, struct error *err)
{
	size_t end = roots->list.count;

	for (size_t i = first; i < end; i++) {
		struct unscanned_search search = {
			.walk = { .roots = (char *[]){ roots->list.words[i] },
				  .root_count = 1,
				  .filter = &(struct filter){ .no_defaults = false },
				  .plain_folders = true,
				  .visit = add_if_unscanned },
			.ctx = ctx,
			.found = &roots->list,
			.err = err,
		};
		int ret = source_list(ctx->source, &search.walk, err);

		/* An agent cannot list what is outside its libraries, and will never scan it. */
		if (ret && ret != -EXDEV)
			return ret;
	}
	return 0;
}

void forget_roots_release(struct forget_roots *roots)
{
	word_list_release(&roots->list);
	word_list_release(&roots->folders);
	word_list_release(&roots->targets);
}
