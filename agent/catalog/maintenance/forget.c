// SPDX-License-Identifier: MIT
/* Whatever comes to store something about a photo must erase it here, or in erase.c. */
#include <stdlib.h>

#include "catalog/maintenance/maintenance.h"
#include "catalog/crash_notes.h"
#include "catalog/db.h"
#include "catalog/features.h"
#include "catalog/forgotten.h"
#include "catalog/maintenance/erase.h"
#include "catalog/head_versions.h"

/* Whether a path that is not being forgotten still holds the content of the photo "p". */
#define SHARED                                                                                  \
	"EXISTS (SELECT 1 FROM photos WHERE content = p.content AND deleted = 0 AND id NOT IN " \
	"chosen)"

/*
 * Fill the temporary tables "chosen", of photos, and "doomed", of contents. A root that matches no
 * photo may be one that the agent has yet to scan, so with @mark its path is marked.
 */
static int choose_photos(struct catalog *catalog, char *const *roots, size_t root_count, bool mark,
			 struct error *err)
{
	int ret = db_script(catalog,
			    "CREATE TEMP TABLE IF NOT EXISTS chosen (id INTEGER PRIMARY KEY);"
			    " DELETE FROM chosen",
			    err);

	for (size_t i = 0; !ret && i < root_count; i++) {
		struct path_range range;

		path_range_below(&range, roots[i]);
		ret = db_run(catalog, err,
			     "INSERT OR IGNORE INTO chosen SELECT id FROM photos"
			     " WHERE path = ? OR (path >= ? AND path < ?)",
			     DB_PATH(roots[i]), DB_PATH(range.low), DB_PATH(range.high));
		if (!ret && mark && !sqlite3_changes(catalog->db))
			ret = forgotten_add_path(catalog, roots[i], err);
	}
	if (ret)
		return ret;

	/* A path that a photo has moved away from names it too. */
	ret = db_run(
		catalog, err,
		"INSERT OR IGNORE INTO chosen SELECT id FROM photos WHERE deleted AND content IN"
		" (SELECT content FROM photos p WHERE id IN chosen AND NOT " SHARED ")");
	if (ret)
		return ret;

	/* Their contents, and earlier edits that are kept only for their taught labels. */
	return db_script(catalog,
			 "CREATE TEMP TABLE IF NOT EXISTS doomed (id INTEGER PRIMARY KEY);"
			 " DELETE FROM doomed;"
			 "INSERT OR IGNORE INTO doomed SELECT content FROM photos p"
			 " WHERE id IN chosen AND content AND NOT " SHARED ";"
			 "INSERT OR IGNORE INTO doomed SELECT content FROM taught t"
			 " WHERE left_by IN chosen AND NOT " TAUGHT_HAS_PATH,
			 err);
}

static int visit_chosen(struct catalog *catalog, const struct forget_visitor *visitor, bool taint,
			struct error *err)
{
	sqlite3_stmt *row;
	int64_t *doomed;
	size_t count;
	int ret;

	ret = db_numbers(catalog, &doomed, &count, err, "SELECT id FROM doomed ORDER BY id");
	if (!ret)
		ret = versions_visit_tainted(catalog, doomed, count, taint, visitor->tainted,
					     visitor->context, err);
	free(doomed);
	if (ret)
		return ret;
	ret = db_query(catalog, &row, err,
		       "SELECT path, " SHARED " FROM photos p WHERE id IN chosen ORDER BY path");
	while (db_next(catalog, row, &ret, err))
		ret = visitor->path(visitor->context, db_text(row, 0), sqlite3_column_int(row, 1));
	return ret;
}

static int mark_photo(struct catalog *catalog, const struct backbone *backbone, sqlite3_stmt *row,
		      struct error *err)
{
	struct photo photo = { .path = db_text(row, 0), .deleted = sqlite3_column_int(row, 1) };
	struct picture_traits picture = { .fingerprint = sqlite3_column_int64(row, 5) };
	const half *stored;
	int ret;

	db_digest(row, 2, &photo.content.digest);
	ret = features_read(catalog, backbone, sqlite3_column_int64(row, 3), &stored, err);
	if (ret < 0 && ret != ERROR_DAMAGED_FEATURES)
		return ret;
	if (ret > 0)
		picture.features = (struct slice){ .data = (const uint8_t *)stored,
						   .size = backbone->feature_count * sizeof(half) };
	return forgotten_add_photo(catalog, &photo, &picture, sqlite3_column_int(row, 4), err);
}

/*
 * All empty files have one content, so each is marked as a shared one is. A fingerprint that a kept
 * photo has too is not marked, since it would hide that photo's later edits.
 */
static int mark_photos(struct catalog *catalog, struct error *err)
{
	struct backbone backbone = { 0 };
	sqlite3_stmt *row;
	int ret = backbone_find_default(catalog, &backbone, err);

	if (ret < 0)
		return ret;
	ret = db_query(catalog, &row, err,
		       "SELECT path, deleted, sha256, content, NOT size OR " SHARED
		       ", iif(fingerprint IN (SELECT fingerprint FROM photos k"
		       " JOIN contents ON contents.id = k.content"
		       " WHERE NOT k.deleted AND k.id NOT IN chosen), 0, fingerprint)"
		       " FROM photos p LEFT JOIN contents c ON c.id = content"
		       " WHERE p.id IN chosen");
	while (db_next(catalog, row, &ret, err))
		ret = mark_photo(catalog, &backbone, row, err);
	return ret;
}

/*
 * A row stays as a bare id, so that those who follow the catalog learn to drop theirs. Every
 * content that no path holds goes, since any of them may be an earlier edit of these photos.
 */
static int erase(struct catalog *catalog, struct error *err)
{
	int64_t *contents = NULL;
	size_t count = 0;
	int ret;

	ret = db_run(catalog, err,
		     "UPDATE courses SET changes = changes + (SELECT count(*) FROM taught"
		     " WHERE head = courses.head AND content IN doomed)");
	if (!ret)
		ret = db_run(catalog, err, "DELETE FROM taught WHERE content IN doomed");
	if (!ret)
		ret = db_run(catalog, err,
			     "UPDATE photos SET path = NULL, mount_length = 0, size = NULL,"
			     " modified_ns = NULL, changed_ns = NULL, inode = NULL,"
			     " content = NULL, error = NULL, deleted = 1, sequence = ?"
			     " WHERE id IN chosen",
			     DB_INT(catalog->sequence));
	if (!ret)
		ret = db_numbers(
			catalog, &contents, &count, err,
			"SELECT id FROM contents c WHERE id NOT IN (SELECT content FROM taught)"
			" AND NOT EXISTS (SELECT 1 FROM photos WHERE content = c.id)");
	if (!ret)
		ret = erase_contents(catalog, contents, count, err);
	free(contents);
	return ret;
}

int catalog_forget(struct catalog *catalog, char *const *roots, size_t root_count, bool dry_run,
		   const struct forget_visitor *visitor, struct error *err)
{
	int ret;

	if (!catalog_exists(catalog))
		return 0;
	if (dry_run) {
		ret = catalog_begin_read(catalog, err);
	} else {
		ret = crashes_collect(catalog, err);
		if (!ret)
			ret = catalog_begin_write(catalog, err);
	}
	if (!ret)
		ret = choose_photos(catalog, roots, root_count, !dry_run, err);
	if (!ret)
		ret = visit_chosen(catalog, visitor, !dry_run, err);
	if (dry_run)
		return catalog_end(catalog, ret, err);
	if (!ret)
		ret = mark_photos(catalog, err);
	if (!ret)
		ret = erase(catalog, err);
	ret = catalog_end(catalog, ret, err);
	if (ret)
		return ret;
	/* Even if nothing matched, since an earlier run may have been cut short. */
	return erase_traces(catalog, err);
}

int forgotten_import(struct catalog *catalog, struct slice marks,
		     const struct forget_visitor *visitor, struct error *err)
{
	struct word_list paths = { 0 };
	int ret = forgotten_merge(catalog, marks, &paths, err);

	if (!ret)
		ret = catalog_forget(catalog, paths.words, paths.count, false, visitor, err);
	word_list_release(&paths);
	return ret;
}
