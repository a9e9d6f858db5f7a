// SPDX-License-Identifier: MIT
#include "ops/teach/folder_labels.h"

#include <dirent.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "exchange/sidecar_file.h"
#include "exchange/sidecars.h"
#include "exchange/xmp.h"
#include "ops/operation.h"

struct gathering {
	struct catalog_context *ctx;
	struct label_list *list;
	const char *folder;
	row_report *add_labels;
	struct revival revival;
	size_t loose, sidecars;
	bool probing; /* it only finds out whether a photo @has_label, and logs nothing */
	bool has_label;
	struct error *err;
};

static int add_label(struct gathering *gathering, const struct label_item *item)
{
	if (!gathering->probing)
		return label_list_add(gathering->list, item, gathering->err);
	gathering->has_label |= !taught_check_label(item->label, gathering->err);
	return 0;
}

/* Walking a folder brings back only those forgotten photos that get a label from it. */
static bool would_get_label(const struct revival *revival, const char *path)
{
	const struct gathering *gathering = container_of(revival, struct gathering, revival);
	struct row row = { .photo = &(struct photo){ .path = path } };
	struct error ignored;
	struct gathering probe = {
		.ctx = gathering->ctx,
		.list = &(struct label_list){ 0 },
		.folder = gathering->folder,
		.probing = true,
		.err = &ignored,
	};

	gathering->add_labels(&probe, &row, &ignored);
	return probe.has_label;
}

/*
 * A part of a library that has gone with its photos is walked too, so that they count as missing.
 */
static int add_root(struct gathering *gathering, struct word_list *roots, const char *path)
{
	struct catalog_context *ctx = gathering->ctx;
	int ret = 0, examined = path_examine(ctx, path);
	int64_t known = 0;

	if (!path_was_found(examined) && examined != -EXDEV && ctx->libraries)
		ret = photos_count_within(ctx->catalog, path, &known, gathering->err);
	if (ret)
		return ret;
	if (path_was_found(examined) || known)
		return word_list_add_copy(roots, path, gathering->err);
	return error_set(gathering->err, ERROR_NOTHING_THERE, "%s: %s", path,
			 path_explain(examined));
}

static bool is_outermost(const struct word_list *libraries, size_t index)
{
	for (size_t i = 0; i < libraries->count; i++)
		if (path_within(libraries->words[index], libraries->words[i]) &&
		    (i < index || strcmp(libraries->words[i], libraries->words[index]) != 0))
			return false;
	return true;
}

static int walk_folder(struct gathering *gathering, row_report *report)
{
	struct catalog_context *ctx = gathering->ctx;
	const struct word_list *libraries = ctx->libraries;
	const struct revival *revives = ctx->revives;
	struct word_list roots = { 0 };
	int ret = add_root(gathering, &roots, gathering->folder);
	bool outside = !path_in_libraries(ctx, gathering->folder);

	for (size_t i = 0; outside && i < libraries->count; i++)
		if ((!ret || ret == ERROR_NOTHING_THERE) && is_outermost(libraries, i) &&
		    path_within(libraries->words[i], gathering->folder))
			ret = add_root(gathering, &roots, libraries->words[i]);
	gathering->add_labels = report;
	gathering->revival.only = would_get_label;
	ctx->revives = revives ? &gathering->revival : NULL;
	if (roots.count && (!ret || ret == ERROR_NOTHING_THERE))
		ret = ctx->label(ctx, &roots, report, gathering, gathering->err);
	ctx->revives = revives;
	word_list_release(&roots);
	return ret;
}

/* What follows the folder in @path. */
static const char *below(const struct gathering *gathering, const char *path)
{
	path += strlen(gathering->folder);
	return path + (*path == '/');
}

static int add_folder_label(void *context, const struct row *row, struct error *err)
{
	struct gathering *gathering = context;
	struct label_item item = { .path = row->photo->path };
	char label[PATH_MAX], *end;

	text_copy(label, below(gathering, item.path));
	end = strchr(label, '/');
	gathering->loose += !end;
	if (!end)
		return 0;
	*end = '\0';
	item.label = text_trim(label);
	if (!photo_problem(row->photo))
		return add_label(gathering, &item);
	label_list_refuse(gathering->list, &item, photo_problem(row->photo));
	return 0;
}

static void name_empty_folders(const struct gathering *gathering, const struct filter *filter)
{
	struct label_list *list = gathering->list;
	DIR *folder = opendir(gathering->folder);
	const struct dirent *entry;
	char path[PATH_MAX];
	struct stat info;

	while (folder && (entry = readdir(folder))) {
		bool has_photo = false;

		if (entry->d_name[0] == '.' ||
		    path_format(path, gathering->err, "%s/%s",
				gathering->folder[1] ? gathering->folder : "", entry->d_name) ||
		    stat(path, &info) || !S_ISDIR(info.st_mode) ||
		    filter_excludes(filter, path, true))
			continue;
		for (size_t i = 0; !has_photo && i < list->count; i++)
			has_photo = path_within(list->items[i].path, path);
		if (!has_photo)
			log_warning("%s has no photos, and makes no class", path);
	}
	if (folder)
		closedir(folder);
}

int gather_folders(struct catalog_context *ctx, struct label_list *list, const char *folder,
		   const struct filter *filter, struct error *err)
{
	struct gathering gathering = { .ctx = ctx, .list = list, .folder = folder, .err = err };
	int ret = walk_folder(&gathering, add_folder_label);

	if (ret)
		return ret;
	if (filter)
		name_empty_folders(&gathering, filter);
	if (!list->count && !list->refused)
		return error_set(err, ERROR_NOTHING_THERE,
				 "%s has no photos in subfolders: each subfolder is a class",
				 folder);
	if (gathering.loose)
		log_warning("left out %s photo%s in %s itself: each subfolder is a class",
			    text_number(gathering.loose), text_plural(gathering.loose), folder);
	return 0;
}

/*
 * The labels from @first on are those of @photo. Most keywords are in several fields. A sidecar
 * that other photos may share comes with the @origins of its copies.
 */
static int add_keywords(struct gathering *gathering, const char *photo, size_t first,
			const struct keywords *keywords, const struct keywords *origins)
{
	struct label_list *list = gathering->list;
	int ret = 0;

	for (size_t i = 0; !ret && i < keywords->count; i++) {
		struct label_item item = { .path = photo };
		bool is_new = true;
		char *name;

		if (!keyword_is_teachable(keywords, &keywords->items[i]))
			continue;
		if (origins && keywords->items[i].source == SOURCE_OUTSIDE) {
			int is_own = keyword_origins_have(origins, photo, &keywords->items[i],
							  gathering->err);

			if (is_own < 0)
				return is_own;
			if (!is_own)
				continue;
		}
		name = strdup(keyword_name(&keywords->items[i]));
		if (!name)
			return error_memory(gathering->err);
		item.label = text_trim(name);
		for (size_t k = first; k < list->count; k++)
			is_new &= strcmp(list->items[k].label, item.label) != 0;
		if (is_new)
			ret = add_label(gathering, &item);
		free(name);
	}
	return ret;
}

/* @xmp starts zeroed, and stays so if there is no such sidecar, or if it is refused. */
static int read_sidecar(struct gathering *gathering, struct xmp *xmp, const char *photo, int choice,
			struct error *err)
{
	struct bytes text = { 0 };
	char sidecar[PATH_MAX];
	int ret;

	if (sidecar_name(sidecar, photo, choice, err) ||
	    !path_was_found(path_examine(gathering->ctx, sidecar)))
		return 0;
	gathering->sidecars++;
	ret = source_read(gathering->ctx->source, sidecar, SIDECAR_SIZE_LIMIT, &text, err);
	if (!ret)
		ret = xmp_parse_text(xmp, bytes_slice(&text), err);
	if (ret)
		xmp_release(xmp);
	if (ret && ret != -ENOMEM && !gathering->probing)
		label_list_refuse(gathering->list,
				  &(struct label_item){ .path = text.data ? sidecar : photo },
				  err->message);
	bytes_release(&text);
	return ret == -ENOMEM ? error_memory(err) : 0;
}

static int add_sidecar_labels(void *context, const struct row *row, struct error *err)
{
	static pthread_mutex_t xmp_lock = PTHREAD_MUTEX_INITIALIZER;
	struct gathering *gathering = context;
	size_t first = gathering->list->count;
	struct xmp sidecars[SIDECAR_NAMES] = { 0 };
	const char *photo = row->photo->path;
	struct word_list prefixes = { 0 };
	int ret = 0, names = SIDECAR_NAMES;
	char other[PATH_MAX];

	if (!*path_extension(photo) ||
	    (sidecar_name_is_ambiguous(other, photo) && !path_examine(gathering->ctx, other)))
		names = SIDECAR_NAMES / 2;

	pthread_mutex_lock(&xmp_lock);
	for (int i = 0; !ret && i < names; i++) {
		ret = read_sidecar(gathering, &sidecars[i], photo, i, err);
		if (!ret)
			ret = xmp_collect_prefixes(&prefixes, &sidecars[i], err);
	}
	for (int i = 0; i < names; i++) {
		bool is_short = i >= SIDECAR_NAMES / 2 || !*path_extension(photo);

		keywords_classify(&sidecars[i].keywords, &prefixes);
		if (!ret)
			ret = add_keywords(gathering, photo, first, &sidecars[i].keywords,
					   is_short ? &sidecars[i].origins : NULL);
		xmp_release(&sidecars[i]);
	}
	pthread_mutex_unlock(&xmp_lock);
	word_list_release(&prefixes);
	return ret;
}

int gather_sidecars(struct catalog_context *ctx, struct label_list *list, const char *folder,
		    struct error *err)
{
	struct gathering gathering = { .ctx = ctx, .list = list, .folder = folder, .err = err };
	int ret = walk_folder(&gathering, add_sidecar_labels);

	if (!ret && !gathering.sidecars)
		log_warning("no photo in %s has a sidecar; keywords inside photos are not read",
			    folder);
	else if (!ret)
		log_note("read %s sidecar%s", text_number(gathering.sidecars),
			 text_plural(gathering.sidecars));
	return ret;
}
