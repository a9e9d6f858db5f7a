// SPDX-License-Identifier: MIT
#include "ops/locate_photos.h"

#include <stdlib.h>

#include "base/log.h"
#include "ops/common_types.h"

bool path_in_libraries(const struct catalog_context *ctx, const char *path)
{
	for (size_t i = 0; ctx->libraries && i < ctx->libraries->count; i++)
		if (path_within(path, ctx->libraries->words[i]))
			return true;
	return !ctx->libraries;
}

int path_examine(const struct catalog_context *ctx, const char *path)
{
	struct stamp stamp;

	if (!path_in_libraries(ctx, path))
		return -EXDEV;
	/* An agent's source opens the file, which might be one that the catalog holds locks on. */
	if (ctx->libraries && source_presence(ctx->source, path, 0) == PRESENCE_THERE)
		return 0;
	return source_stat(ctx->source, path, &stamp);
}

bool path_was_found(int examined)
{
	return !examined || examined == -EISDIR;
}

const char *path_explain(int examined)
{
	switch (examined) {
	case 0:
		return "it is not a photo that the catalog has";
	case -EISDIR:
		return "it is a folder: name its photos, or see --folders";
	case -EXDEV:
		return "it is outside the libraries";
	default:
		return strerrordesc_np(-examined);
	}
}

int ignore_row(void *context, const struct row *row, struct error *err)
{
	return 0;
}

/* Whatever is no file is left for gather_find(), since the catalog may know it all the same. */
int gather_listed(struct catalog_context *ctx, const struct label_list *list, struct error *err)
{
	char **paths = calloc(list->count + 1, sizeof(*paths));
	struct word_list roots = { .words = paths };
	int ret;

	if (!paths)
		return error_memory(err);
	for (size_t i = 0; i < list->count; i++)
		paths[i] = (char *)list->items[i].path;
	word_list_sort(&(struct word_list){ .words = paths, .count = list->count });
	for (size_t i = 0; i < list->count; i++)
		if ((!roots.count || strcmp(paths[i], paths[roots.count - 1]) != 0) &&
		    !path_examine(ctx, paths[i]))
			paths[roots.count++] = paths[i];
	ret = roots.count ? ctx->label(ctx, &roots, ignore_row, NULL, err) : 0;
	free(paths);
	return ret;
}

int gather_find(struct catalog_context *ctx, const struct label_item *item, bool removing,
		struct photo *photo, struct error *err)
{
	bool there = path_was_found(path_examine(ctx, item->path));
	struct content named;
	int ret;

	*photo = (struct photo){ 0 };
	ret = photo_find(ctx->catalog, photo, item->path, err);
	if (ret >= 0 && !there) {
		ret = content_find(ctx->catalog, &named, &item->digest, err);
		if (ret > 0)
			*photo = (struct photo){ .content = named };
	}
	if (ret < 0)
		return ret;
	/* Flagged labels may be on a file that no longer decodes. */
	if (!photo->content.id || (photo_problem(photo) && !item->flagged && !removing))
		return there || photo_problem(photo) ? FOUND_UNUSABLE : FOUND_NOTHING;
	if (digest_equal(&item->digest, &photo->content.digest))
		return FOUND_DIGEST;
	return photo->deleted ? FOUND_DELETED : FOUND_PHOTO;
}

int gather_content(struct catalog_context *ctx, struct label_list *list,
		   const struct label_item *item, bool removing, int64_t *content,
		   struct error *err)
{
	struct photo photo;
	int found = gather_find(ctx, item, removing, &photo, err);

	*content = 0;
	if (found < 0 || (item->pinned && (found != FOUND_DIGEST || !photo.id)))
		return MIN(found, 0);
	if (found <= FOUND_UNUSABLE) {
		label_list_refuse(list, item,
				  photo_problem(&photo) ?:
					  path_explain(path_examine(ctx, item->path)));
		return 0;
	}
	*content = photo.content.id;
	if (found != FOUND_DIGEST && !digest_is_zero(&item->digest))
		log_warning("%s, line %zu: %s has another sha256 now: check that the label '%s' "
			    "still fits",
			    list->source, item->line, item->path, item->label);
	return 0;
}
