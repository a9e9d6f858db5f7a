// SPDX-License-Identifier: MIT
#include "catalog/photos.h"

#include "base/array.h"
#include "base/text.h"
#include "catalog/db.h"
#include "catalog/properties.h"

#define CONTENT_COLUMNS                                                            \
	"c.id, sha256, width, height, taken, warning, c.error, error_pixel_limit," \
	" error_codecs, fingerprint"
#define CONTENT_COLUMN_COUNT 10
#define PATH_COLUMN (CONTENT_COLUMN_COUNT + 1)

#define SCOPE_PROPERTY "scope"

#define SELECT_PHOTOS                                                                          \
	"SELECT " CONTENT_COLUMNS ", p.id, path, mount_length, size, modified_ns, changed_ns," \
	" inode, deleted, p.error FROM photos p LEFT JOIN contents c ON c.id = content "

static void read_content(void *item, sqlite3_stmt *row)
{
	struct content *content = item;

	content->id = sqlite3_column_int64(row, 0);
	db_digest(row, 1, &content->digest);
	content->facts.width = sqlite3_column_int(row, 2);
	content->facts.height = sqlite3_column_int(row, 3);
	text_copy(content->facts.taken, db_text(row, 4));
	text_copy(content->facts.warning, db_text(row, 5));
	text_copy(content->error, db_text(row, 6));
	content->error_pixel_limit = sqlite3_column_int64(row, 7);
	content->error_codecs = sqlite3_column_int64(row, 8);
	content->fingerprint = sqlite3_column_int64(row, 9);
}

static void read_photo(void *item, sqlite3_stmt *row)
{
	struct photo *photo = item;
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

void photos_set_scope(struct catalog *catalog, struct photo_scope *scope)
{
	catalog->scope = scope;
}

static bool in_scope(const struct catalog *catalog, sqlite3_stmt *row, int path_column)
{
	return !catalog->scope ||
		catalog->scope->contains(catalog->scope, db_text(row, path_column));
}

/* Returns 1 or 0. */
static int has_photo_out_of_scope(struct catalog *catalog, struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_query(catalog, &row, err, "SELECT path FROM photos WHERE NOT deleted");

	while (db_next(catalog, row, &ret, err))
		ret = !in_scope(catalog, row, 0);
	return ret;
}

/*
 * The first call starts an epoch only if a photo is outside the scope, since all were shown until
 * then.
 */
int photos_record_scope(struct catalog *catalog, const struct digest *settings, struct error *err)
{
	struct slice note = { .data = settings->bytes, .size = DIGEST_SIZE };
	struct bytes earlier = { 0 };
	int changed = property_load(catalog, SCOPE_PROPERTY, &earlier, err), ret;
	bool same = earlier.size == note.size && !memcmp(earlier.data, note.data, note.size);

	bytes_release(&earlier);
	if (same)
		return 0;
	if (!changed)
		changed = has_photo_out_of_scope(catalog, err);
	if (changed < 0)
		return changed;

	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = property_store(catalog, SCOPE_PROPERTY, note, err);
	if (!ret && changed)
		ret = catalog_start_epoch(catalog, err);
	return catalog_end(catalog, ret, err);
}

int content_find(struct catalog *catalog, struct content *content, const struct digest *digest,
		 struct error *err)
{
	return db_get(catalog, content, read_content, err,
		      "SELECT " CONTENT_COLUMNS " FROM contents c WHERE sha256 = ?",
		      DB_DIGEST(digest));
}

#define CONTENT_VALUES(content)                                                     \
	DB_INT((content)->facts.width), DB_INT((content)->facts.height),            \
		DB_TEXT((content)->facts.taken), DB_TEXT((content)->facts.warning), \
		DB_TEXT((content)->error), DB_INT((content)->error_pixel_limit),    \
		DB_INT((content)->error_codecs), DB_DIGEST(&(content)->digest)

int content_store(struct catalog *catalog, struct content *content, struct error *err)
{
	struct content known;
	int ret;

	/*
	 * Not an upsert, which would use up an id each time and leave gaps among the predictions.
	 */
	ret = content_find(catalog, &known, &content->digest, err);
	if (ret < 0)
		return ret;
	if (!ret)
		return db_number(
			catalog, &content->id, err,
			"INSERT INTO contents (width, height, taken, warning, error,"
			" error_pixel_limit, error_codecs, sha256, fingerprint)"
			" VALUES (?, ?, nullif(?, ''), nullif(?, ''), nullif(?, ''), ?, ?, ?, ?)"
			" RETURNING id",
			CONTENT_VALUES(content), DB_INT(content->fingerprint));
	content->id = known.id;
	if (!known.fingerprint && content->fingerprint) {
		ret = db_run(catalog, err, "UPDATE contents SET fingerprint = ? WHERE id = ?",
			     DB_INT(content->fingerprint), DB_INT(content->id));
		if (ret)
			return ret;
	}
	/* A row that was rebuilt by a repair has no facts. */
	if (!*known.error && (known.facts.width || !content->facts.width || *content->error))
		return 0;
	ret = db_run(catalog, err,
		     "UPDATE contents SET width = ?, height = ?, taken = nullif(?, ''),"
		     " warning = nullif(?, ''), error = nullif(?, ''), error_pixel_limit = ?,"
		     " error_codecs = ? WHERE sha256 = ?",
		     CONTENT_VALUES(content));
	if (ret || (*known.error && !strcmp(known.error, content->error)))
		return ret;
	return content_touch(catalog, content->id, err);
}

int content_touch(struct catalog *catalog, int64_t content, struct error *err)
{
	return db_run(catalog, err,
		      "UPDATE photos SET sequence = ? WHERE content = ? AND deleted = 0",
		      DB_INT(catalog->sequence), DB_INT(content));
}

int photo_find(struct catalog *catalog, struct photo *photo, const char *path, struct error *err)
{
	int ret = db_get(catalog, photo, read_photo, err, SELECT_PHOTOS "WHERE path = ?",
			 DB_PATH(path));

	photo->path = path;
	return ret;
}

int photo_find_by_id(struct catalog *catalog, struct photo *photo, int64_t id, char path[PATH_MAX],
		     struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_query(catalog, &row, err, SELECT_PHOTOS "WHERE p.id = ? AND path IS NOT NULL",
			   DB_INT(id));

	if (!db_next(catalog, row, &ret, err))
		return ret;
	ret = in_scope(catalog, row, PATH_COLUMN);
	if (ret) {
		read_photo(photo, row);
		text_copy_sized(path, PATH_MAX, photo->path);
		photo->path = path;
	}
	db_stop(row);
	return ret;
}

int photo_store(struct catalog *catalog, struct photo *photo, struct error *err)
{
	/* A new stamp alone is no change to those who follow the catalog. */
	return db_number(
		catalog, &photo->id, err,
		"INSERT INTO photos (path, mount_length, size, modified_ns, changed_ns, inode,"
		" content, error, deleted, sequence) VALUES (?1, ?2, ?3, ?4, ?5, ?6,"
		" nullif(?7, 0), nullif(?8, ''), 0, ?9) ON CONFLICT (path) DO UPDATE"
		" SET mount_length = ?2, size = ?3, modified_ns = ?4, changed_ns = ?5,"
		" inode = ?6, content = excluded.content, error = excluded.error, deleted = 0,"
		" sequence = iif(deleted OR content IS NOT excluded.content"
		" OR error IS NOT excluded.error, ?9, sequence) RETURNING id",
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

/* What a visit does with the photos outside the scope. */
enum hidden {
	HIDDEN_SKIPPED,
	HIDDEN_AS_FORGOTTEN,
	HIDDEN_ALONE, /* it visits them, and no others */
};

struct visits {
	photo_visitor *visit;
	void *context;
	enum hidden hidden;
	int64_t left; /* how many more it may visit */
};

static int visit_rows(struct catalog *catalog, struct visits *visits, struct error *err,
		      const char *sql, const struct db_value *values)
{
	struct photo photo;
	sqlite3_stmt *row;
	int ret = db_start(catalog, &row, err, sql, values);

	while (visits->left > 0 && db_next(catalog, row, &ret, err)) {
		bool shown = in_scope(catalog, row, PATH_COLUMN);

		if (visits->hidden == (shown ? HIDDEN_ALONE : HIDDEN_SKIPPED))
			continue;
		read_photo(&photo, row);
		if (!shown && visits->hidden == HIDDEN_AS_FORGOTTEN)
			photo = (struct photo){ .id = photo.id, .deleted = true };
		visits->left--;
		ret = visits->visit(visits->context, &photo);
	}
	db_stop(row);
	return ret;
}

int photos_visit_within(struct catalog *catalog, const char *root, photo_visitor *visit,
			void *context, struct error *err)
{
	struct visits visits = { .visit = visit, .context = context, .left = INT64_MAX };
	struct path_range range;
	int ret;

	path_range_below(&range, root);
	ret = visit_rows(catalog, &visits, err, SELECT_PHOTOS "WHERE path = ? AND NOT deleted",
			 DB_VALUES(DB_PATH(root)));
	if (ret)
		return ret;
	return visit_rows(catalog, &visits, err,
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

int photos_visit_following(struct catalog *catalog, const char *path, int64_t limit,
			   photo_visitor *visit, void *context, struct error *err)
{
	struct visits visits = { .visit = visit, .context = context, .left = limit };

	return visit_rows(catalog, &visits, err,
			  SELECT_PHOTOS "WHERE path > ? AND NOT deleted ORDER BY path",
			  DB_VALUES(DB_PATH(path)));
}

static int visit_holding(struct catalog *catalog, int64_t content, struct visits *visits,
			 struct error *err)
{
	return visit_rows(catalog, visits, err,
			  SELECT_PHOTOS "WHERE content = ? AND deleted = 0 ORDER BY p.id",
			  DB_VALUES(DB_INT(content)));
}

int photos_visit_holding(struct catalog *catalog, int64_t content, int64_t limit,
			 photo_visitor *visit, void *context, struct error *err)
{
	struct visits visits = { .visit = visit, .context = context, .left = limit };

	return visit_holding(catalog, content, &visits, err);
}

/* Those within the scope come first, since the agent may be unable to open the others. */
int photos_visit_sources(struct catalog *catalog, int64_t content, int64_t limit,
			 photo_visitor *visit, void *context, struct error *err)
{
	struct visits visits = { .visit = visit, .context = context, .left = limit };
	int ret = visit_holding(catalog, content, &visits, err);

	if (ret || !catalog->scope)
		return ret;
	visits.hidden = HIDDEN_ALONE;
	return visit_holding(catalog, content, &visits, err);
}

int photos_visit_newest(struct catalog *catalog, photo_visitor *visit, void *context,
			struct error *err)
{
	struct visits visits = { .visit = visit, .context = context, .left = INT64_MAX };

	return visit_rows(catalog, &visits, err,
			  SELECT_PHOTOS "WHERE NOT deleted ORDER BY p.id DESC", DB_VALUES());
}

int photos_visit_after(struct catalog *catalog, int64_t after, int64_t limit, const char *head,
		       photo_visitor *visit, void *context, struct error *err)
{
	struct visits visits = { .visit = visit, .context = context, .left = limit };

	return visit_rows(catalog, &visits, err,
			  SELECT_PHOTOS
			  "WHERE p.id > ?1 AND NOT deleted AND (?2 IS NULL OR EXISTS"
			  " (SELECT 1 FROM taught t WHERE t.content = c.id AND head = ?2))"
			  " ORDER BY p.id",
			  DB_VALUES(DB_INT(after), DB_TEXT(head)));
}

int photos_list_contents(struct catalog *catalog, int64_t **contents, size_t *count,
			 struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	*contents = NULL;
	*count = 0;
	/* Without a scope no path is read, and the index has all the rest. */
	ret = db_query(catalog, &row, err,
		       "SELECT content, iif(?, path, NULL) FROM photos"
		       " WHERE content > 0 AND deleted = 0 ORDER BY content",
		       DB_INT(!!catalog->scope));
	while (db_next(catalog, row, &ret, err)) {
		int64_t *content;

		if (!in_scope(catalog, row, 1))
			continue;
		content = array_append(*contents, *count);
		if (content)
			*content = sqlite3_column_int64(row, 0);
		else
			ret = error_memory(err);
	}
	return ret;
}

int photos_list_changed_contents(struct catalog *catalog, int64_t cursor, int64_t **contents,
				 size_t *count, struct error *err)
{
	return db_numbers(catalog, contents, count, err,
			  "SELECT DISTINCT +content FROM photos"
			  " WHERE sequence > ? AND +content AND NOT deleted",
			  DB_INT(cursor));
}

int photos_visit_by_inode(struct catalog *catalog, int64_t inode, photo_visitor *visit,
			  void *context, struct error *err)
{
	struct visits visits = { .visit = visit, .context = context, .left = INT64_MAX };

	return visit_rows(catalog, &visits, err, SELECT_PHOTOS "WHERE inode = ? AND NOT deleted",
			  DB_VALUES(DB_INT(inode)));
}

int photos_visit_changed(struct catalog *catalog, int64_t cursor, photo_visitor *visit,
			 void *context, struct error *err)
{
	struct visits visits = {
		.visit = visit, .context = context, .hidden = HIDDEN_AS_FORGOTTEN, .left = INT64_MAX
	};
	int64_t epoch;
	int ret;

	ret = db_number(catalog, &epoch, err, "SELECT value FROM counters WHERE name = 'epoch'");
	if (ret)
		return ret;
	/* At the epoch every row changed at once, so an older cursor gets all that are alive. */
	return visit_rows(catalog, &visits, err,
			  SELECT_PHOTOS "WHERE sequence > ?1 AND (sequence > ?2 OR NOT deleted)"
					" ORDER BY sequence, p.id",
			  DB_VALUES(DB_INT(cursor < epoch ? 0 : cursor), DB_INT(cursor)));
}

int photos_cursor(struct catalog *catalog, int64_t *cursor, struct error *err)
{
	return db_number(catalog, cursor, err,
			 "SELECT value FROM counters WHERE name = 'sequence'");
}
