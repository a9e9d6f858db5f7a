// SPDX-License-Identifier: MIT
#include "catalog/photos.h"

#include "base/text.h"
#include "catalog/db.h"

#define CONTENT_COLUMNS "c.id, sha256, width, height, taken, warning, c.error, error_pixel_limit"
#define CONTENT_COLUMN_COUNT 8

#define SELECT_PHOTOS                                                                          \
	"SELECT " CONTENT_COLUMNS ", p.id, path, mount_length, size, modified_ns, changed_ns," \
	" inode, deleted, p.error FROM photos p LEFT JOIN contents c ON c.id = content "

static void read_content(struct content *content, sqlite3_stmt *row)
{
	content->id = sqlite3_column_int64(row, 0);
	db_digest(row, 1, &content->digest);
	content->facts.width = sqlite3_column_int(row, 2);
	content->facts.height = sqlite3_column_int(row, 3);
	text_copy(content->facts.taken, db_text(row, 4));
	text_copy(content->facts.warning, db_text(row, 5));
	text_copy(content->error, db_text(row, 6));
	content->error_pixel_limit = sqlite3_column_int64(row, 7);
}

static void read_photo(struct photo *photo, sqlite3_stmt *row)
{
	int column = CONTENT_COLUMN_COUNT;

	read_content(&photo->content, row);
	photo->id = sqlite3_column_int64(row, column++);
	photo->path = (const char *)sqlite3_column_text(row, column++);
	photo->mount_length = sqlite3_column_int64(row, column++);
	photo->stamp.size = sqlite3_column_int64(row, column++);
	photo->stamp.modified_ns = sqlite3_column_int64(row, column++);
	photo->stamp.changed_ns = sqlite3_column_int64(row, column++);
	photo->stamp.inode = sqlite3_column_int64(row, column++);
	photo->deleted = sqlite3_column_int(row, column++);
	text_copy(photo->error, db_text(row, column));
}

int content_find(struct catalog *catalog, struct content *content, const struct digest *digest,
		 struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_first(catalog, &row, err,
			   "SELECT " CONTENT_COLUMNS " FROM contents c WHERE sha256 = ?",
			   DB_DIGEST(digest));

	if (ret > 0) {
		read_content(content, row);
		db_stop(row);
	}
	return ret;
}

#define CONTENT_VALUES(content)                                                     \
	DB_INT((content)->facts.width), DB_INT((content)->facts.height),            \
		DB_TEXT((content)->facts.taken), DB_TEXT((content)->facts.warning), \
		DB_TEXT((content)->error), DB_INT((content)->error_pixel_limit),    \
		DB_DIGEST(&(content)->digest)

int content_store(struct catalog *catalog, struct content *content, struct error *err)
{
	struct content known;
	int ret;

	/* Not an upsert, which would use up an id each time and leave gaps among the predictions. */
	ret = content_find(catalog, &known, &content->digest, err);
	if (ret <= 0)
		return ret ?:
			     db_number(
				     catalog, &content->id, err,
				     "INSERT INTO contents (width, height, taken, warning, error, error_pixel_limit, sha256) "
					  "VALUES (?, ?, nullif(?, ''), nullif(?, ''), nullif(?, ''), ?, ?) RETURNING id",
				     CONTENT_VALUES(content));
	content->id = known.id;
	if (!*known.error || !strcmp(known.error, content->error))
		return 0;
	return db_run(catalog, err,
		      "UPDATE contents SET width = ?, height = ?, taken = nullif(?, ''), warning = nullif(?, ''),"
		      " error = nullif(?, ''), error_pixel_limit = ? WHERE sha256 = ?",
		      CONTENT_VALUES(content)) ?: content_touch(catalog, content->id, err);
}

int content_touch(struct catalog *catalog, int64_t content, struct error *err)
{
	return db_run(catalog, err,
		      "UPDATE photos SET sequence = ? WHERE content = ? AND deleted = 0",
		      DB_INT(catalog->sequence), DB_INT(content));
}

int photo_find(struct catalog *catalog, struct photo *photo, const char *path, struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_first(catalog, &row, err, SELECT_PHOTOS "WHERE path = ?", DB_PATH(path));

	if (ret > 0) {
		read_photo(photo, row);
		db_stop(row);
	}
	photo->path = path;
	return ret;
}

int photo_find_by_id(struct catalog *catalog, struct photo *photo, int64_t id, char path[PATH_MAX],
		     struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_first(catalog, &row, err, SELECT_PHOTOS "WHERE p.id = ? AND path IS NOT NULL",
			   DB_INT(id));

	if (ret > 0) {
		read_photo(photo, row);
		text_copy_sized(path, PATH_MAX, photo->path);
		photo->path = path;
		db_stop(row);
	}
	return ret;
}

int photo_store(struct catalog *catalog, struct photo *photo, struct error *err)
{
	/* A new stamp alone is no change to those who follow the catalog. */
	return db_number(
		catalog, &photo->id, err,
		"INSERT INTO photos (path, mount_length, size, modified_ns, changed_ns, inode,"
		" content, error, deleted, sequence) "
		"VALUES (?1, ?2, ?3, ?4, ?5, ?6, nullif(?7, 0), nullif(?8, ''), 0, ?9) "
		"ON CONFLICT (path) DO UPDATE SET mount_length = ?2, size = ?3, modified_ns = ?4,"
		" changed_ns = ?5, inode = ?6, content = excluded.content, error = excluded.error, deleted = 0,"
		" sequence = iif(deleted OR content IS NOT excluded.content OR error IS NOT excluded.error, ?9, sequence) "
		"RETURNING id",
		DB_PATH(photo->path), DB_INT(photo->mount_length), DB_INT(photo->stamp.size),
		DB_INT(photo->stamp.modified_ns), DB_INT(photo->stamp.changed_ns),
		DB_INT(photo->stamp.inode), DB_INT(photo->content.id), DB_TEXT(photo->error),
		DB_INT(catalog->sequence));
}

int photo_mark_deleted(struct catalog *catalog, int64_t id, struct error *err)
{
	return db_run(catalog, err,
		      "UPDATE photos SET deleted = 1, sequence = ? WHERE id = ? AND NOT deleted",
		      DB_INT(catalog->sequence), DB_INT(id));
}

static int visit_rows(struct catalog *catalog, photo_visitor *visit, void *context,
		      struct error *err, const char *sql, const struct db_value *values)
{
	struct photo photo;
	sqlite3_stmt *row;
	int ret;

	for (ret = db_start(catalog, &row, err, sql, values); ret > 0;
	     ret = db_next(catalog, row, err)) {
		read_photo(&photo, row);
		ret = visit(context, &photo);
		if (ret) {
			db_stop(row);
			break;
		}
	}
	return ret;
}

int photos_visit_within(struct catalog *catalog, const char *root, photo_visitor *visit,
			void *context, struct error *err)
{
	struct path_range range;
	int ret;

	path_range_below(&range, root);
	ret = visit_rows(catalog, visit, context, err,
			 SELECT_PHOTOS "WHERE path = ? AND NOT deleted", DB_VALUES(DB_PATH(root)));
	if (ret)
		return ret;
	return visit_rows(catalog, visit, context, err,
			  SELECT_PHOTOS
			  "WHERE path >= ? AND path < ? AND NOT deleted ORDER BY path",
			  DB_VALUES(DB_PATH(range.low), DB_PATH(range.high)));
}

int photos_count_within(struct catalog *catalog, const char *root, int64_t *count,
			struct error *err)
{
	struct path_range range;

	path_range_below(&range, root);
	return db_number(
		catalog, count, err,
		"SELECT (SELECT count(*) FROM photos WHERE path = ? AND NOT deleted) +"
		" (SELECT count(*) FROM photos WHERE path >= ? AND path < ? AND NOT deleted)",
		DB_PATH(root), DB_PATH(range.low), DB_PATH(range.high));
}

int photos_visit_holding(struct catalog *catalog, int64_t content, int64_t limit,
			 photo_visitor *visit, void *context, struct error *err)
{
	return visit_rows(catalog, visit, context, err,
			  SELECT_PHOTOS "WHERE content = ? AND deleted = 0 ORDER BY p.id LIMIT ?",
			  DB_VALUES(DB_INT(content), DB_INT(limit)));
}

int photos_visit_newest(struct catalog *catalog, photo_visitor *visit, void *context,
			struct error *err)
{
	return visit_rows(catalog, visit, context, err,
			  SELECT_PHOTOS "WHERE NOT deleted ORDER BY p.id DESC", DB_VALUES());
}

int photos_visit_after(struct catalog *catalog, int64_t after, int64_t limit, const char *head,
		       photo_visitor *visit, void *context, struct error *err)
{
	return visit_rows(catalog, visit, context, err,
			  SELECT_PHOTOS
			  "WHERE p.id > ?1 AND NOT deleted AND (?3 IS NULL OR EXISTS"
			  " (SELECT 1 FROM taught t WHERE t.content = c.id AND head = ?3))"
			  " ORDER BY p.id LIMIT ?2",
			  DB_VALUES(DB_INT(after), DB_INT(limit), DB_TEXT(head)));
}

int photos_list_contents(struct catalog *catalog, int64_t **contents, size_t *count,
			 struct error *err)
{
	return db_numbers(
		catalog, contents, count, err,
		"SELECT content FROM photos WHERE content > 0 AND deleted = 0 ORDER BY content");
}

int photos_visit_by_inode(struct catalog *catalog, int64_t inode, photo_visitor *visit,
			  void *context, struct error *err)
{
	return visit_rows(catalog, visit, context, err,
			  SELECT_PHOTOS "WHERE inode = ? AND NOT deleted",
			  DB_VALUES(DB_INT(inode)));
}

int photos_visit_changed(struct catalog *catalog, int64_t cursor, photo_visitor *visit,
			 void *context, struct error *err)
{
	int64_t epoch;

	/* At the epoch every row changed at once, so an older cursor gets all that are alive. */
	return db_number(catalog, &epoch, err, "SELECT value FROM counters WHERE name = 'epoch'") ?:
		visit_rows(
			catalog, visit, context, err,
			SELECT_PHOTOS
			"WHERE sequence > ?1 AND (sequence > ?2 OR NOT deleted) ORDER BY sequence, p.id",
			DB_VALUES(DB_INT(cursor < epoch ? 0 : cursor), DB_INT(cursor)));
}

int photos_cursor(struct catalog *catalog, int64_t *cursor, struct error *err)
{
	return db_number(catalog, cursor, err,
			 "SELECT value FROM counters WHERE name = 'sequence'");
}
