// SPDX-License-Identifier: MIT
/* Noticing that photos have gone, without mistaking a missing mount for that. */
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "ingest/moved_photos.h"
#include "ingest/pipeline_internal.h"

/* Bounds the cost for a photo with very many copies. Moving them all still retires them all. */
#define FORMER_PATHS_CHECKED 4

struct sweep {
	const struct label_options *options;
	const struct scanned_root *root; /* NULL when looking for former paths */
	int64_t *deleted;
	size_t deleted_count;
	uint64_t unreachable;
	char first_unreachable[PATH_MAX];
	char folder[PATH_MAX]; /* the last that has_neighbours() looked in, and its answer */
	bool folder_has_files;
	struct error *err;
};

static int stop_at_file(struct walk *walk, const struct walk_entry *entry)
{
	return !entry->problem;
}

/* Whether the folder of @path is still there, with some file in or below it. */
static bool has_neighbours(struct sweep *sweep, const char *path)
{
	char folder[PATH_MAX], *root = folder;
	struct walk walk = { .roots = &root,
			     .root_count = 1,
			     .filter = &sweep->options->filter,
			     .names_only = true,
			     .visit = stop_at_file };

	text_copy(folder, path);
	path_to_parent(folder);
	if (strcmp(folder, sweep->folder) != 0) {
		text_copy(sweep->folder, folder);
		sweep->folder_has_files =
			source_list(sweep->options->source, &walk, sweep->err) > 0;
	}
	return sweep->folder_has_files;
}

/*
 * A whole library gone at once is far more likely to be a mount than a deletion. The catalog does
 * not know where its libraries start, so without roots any folder may be one.
 */
static bool may_be_unmounted(struct sweep *sweep, const char *path)
{
	if (!sweep->root || sweep->options->roots_changed)
		return false;
	if (sweep->options->whole_catalog)
		return !has_neighbours(sweep, path);
	return !sweep->root->files && strcmp(path, sweep->root->path) != 0;
}

static int check_photo(void *context, const struct photo *photo)
{
	struct sweep *sweep = context;
	struct source *source = sweep->options->source;
	enum object_presence presence = source_presence(source, photo->path, photo->mount_length);
	int64_t *id;

	if (presence == PRESENCE_DELETED && may_be_unmounted(sweep, photo->path))
		presence = PRESENCE_UNREACHABLE;
	if (presence == PRESENCE_UNREACHABLE && !sweep->unreachable++)
		text_copy(sweep->first_unreachable, photo->path);
	if (presence != PRESENCE_DELETED)
		return 0;
	id = array_append(sweep->deleted, sweep->deleted_count);
	if (!id)
		return error_memory(sweep->err);
	*id = photo->id;
	return 0;
}

static int mark_deleted(struct catalog *catalog, const struct sweep *sweep)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < sweep->deleted_count; i++)
		ret = photo_mark_deleted(catalog, sweep->deleted[i], sweep->err);
	return ret;
}

int sweep_former_paths(const struct label_options *options, struct catalog *catalog,
		       const struct photo *photo, struct error *err)
{
	struct sweep sweep = { .options = options, .err = err };
	int ret;

	ret = photos_visit_holding(catalog, photo->content.id, FORMER_PATHS_CHECKED, check_photo,
				   &sweep, err);
	if (!ret)
		ret = mark_deleted(catalog, &sweep);
	free(sweep.deleted);
	return ret;
}

int sweep_root(const struct pipeline *pipeline, struct catalog *catalog,
	       const struct scanned_root *root, struct label_counts *counts, struct error *err)
{
	struct sweep sweep = { .options = pipeline->options, .root = root, .err = err };
	int64_t count;
	int ret;

	/*
	 * Usually the scan met every photo that the catalog has here, and there is nothing to find.
	 * But its count includes any photo that was then recognised as a forgotten one.
	 */
	ret = photos_count_within(catalog, root->path, &count, err);
	if (ret || ((uint64_t)count == root->cataloged && !pipeline->forgotten))
		return ret;
	ret = photos_visit_within(catalog, root->path, check_photo, &sweep, err);
	if (!ret && sweep.deleted_count) {
		ret = catalog_begin_write(catalog, err);
		if (!ret)
			ret = mark_deleted(catalog, &sweep);
		ret = catalog_end(catalog, ret, err);
	}
	free(sweep.deleted);
	if (ret)
		return ret;

	counts->deleted += sweep.deleted_count;
	counts->unreachable += sweep.unreachable;
	if (sweep.unreachable && pipeline->options->whole_catalog)
		log_warning("cannot reach %s photo%s, such as %s. Is a mount missing? The catalog "
			    "keeps them; 'ndpipe label FOLDER' notices a folder that was moved or "
			    "deleted within FOLDER",
			    text_number(sweep.unreachable), text_plural(sweep.unreachable),
			    sweep.first_unreachable);
	else if (sweep.unreachable)
		log_warning(
			"%s: cannot reach %s photo%s, such as %s. Is a mount missing? The catalog "
			"keeps them; 'ndpipe forget' drops those that are gone for good",
			root->path, text_number(sweep.unreachable), text_plural(sweep.unreachable),
			sweep.first_unreachable);
	return 0;
}

int sweep_finish(const struct pipeline *pipeline, struct catalog *catalog, struct error *err)
{
	struct moves moves = { .catalog = catalog,
			       .backbone = &pipeline->labeller->backbone,
			       .source = pipeline->options->source };
	uint64_t forgotten = pipeline->forgotten;
	int ret = moves_follow_deleted(&moves, err);

	moves_release(&moves);
	if (forgotten)
		log_note("passed over %s forgotten photo%s, which 'ndpipe label' would bring back",
			 text_number(forgotten), text_plural(forgotten));
	if (pipeline->revived)
		log_note("brought back %s forgotten photo%s", text_number(pipeline->revived),
			 text_plural(pipeline->revived));
	return ret;
}
