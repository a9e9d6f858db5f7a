// SPDX-License-Identifier: MIT
#include "catalog/forgotten.h"

#include <endian.h>

#include "catalog/db.h"

/* What a mark is the hash of. The letter comes first in the hashed bytes. */
enum mark_kind {
	MARK_PATH = 'p',
	MARK_CONTENT = 'c',
	MARK_CONTENT_AT_PATH = 'a',
	MARK_FINGERPRINT = 'i',
	MARK_FEATURES = 'f', /* for the photos whose fingerprint is unknown, or covers metadata */
};

static const enum mark_kind mark_kinds[] = { MARK_PATH, MARK_CONTENT, MARK_CONTENT_AT_PATH,
					     MARK_FINGERPRINT, MARK_FEATURES };

static const struct picture_traits no_picture;

/* A mark as forgotten_export() writes it. */
struct mark_record {
	struct digest digest;
	uint8_t is_path;
};

/* Returns 1, or 0 if the photo has nothing of that kind. */
static int make_mark(struct digest *mark, enum mark_kind kind, const struct photo *photo,
		     const struct picture_traits *picture, struct error *err)
{
	bool has_content = kind == MARK_CONTENT || kind == MARK_CONTENT_AT_PATH;
	struct bytes text = { 0 };
	uint64_t fingerprint = htole64(picture->fingerprint);
	uint8_t letter = kind;
	int ret = 1;

	if (kind == MARK_FEATURES && !picture->features.size)
		return 0;
	if (kind == MARK_FINGERPRINT && !fingerprint)
		return 0;
	if (has_content && digest_equal(&photo->content.digest, &(struct digest){ 0 }))
		return 0;
	bytes_add(&text, &letter, 1);
	if (has_content)
		bytes_add(&text, photo->content.digest.bytes, DIGEST_SIZE);
	if (kind == MARK_PATH || kind == MARK_CONTENT_AT_PATH)
		bytes_add(&text, photo->path, strlen(photo->path));
	if (kind == MARK_FINGERPRINT)
		bytes_add(&text, &fingerprint, sizeof(fingerprint));
	if (kind == MARK_FEATURES)
		bytes_add(&text, picture->features.data, picture->features.size);
	if (text.failed || digest_memory(mark, text.data, text.size))
		ret = error_memory(err);
	bytes_release(&text);
	return ret;
}

/* Returns 1 with its *@id, or 0. */
static int find_mark(struct catalog *catalog, enum mark_kind kind, const struct photo *photo,
		     const struct picture_traits *picture, int64_t *id, struct error *err)
{
	struct digest mark;
	int ret = make_mark(&mark, kind, photo, picture, err);

	if (ret <= 0)
		return ret;
	*id = 0;
	return db_get(catalog, id, db_read_number, err, "SELECT id FROM forgotten WHERE digest = ?",
		      DB_DIGEST(&mark));
}

static int store_mark(struct catalog *catalog, const struct digest *mark, bool is_path,
		      struct error *err)
{
	return db_run(catalog, err,
		      "INSERT INTO forgotten (digest, path_since) VALUES (?, iif(?, ?, NULL))"
		      " ON CONFLICT DO UPDATE SET path_since = excluded.path_since",
		      DB_DIGEST(mark), DB_INT(is_path), DB_INT(catalog->sequence));
}

static int add_mark(struct catalog *catalog, enum mark_kind kind, const struct photo *photo,
		    const struct picture_traits *picture, struct error *err)
{
	struct digest mark;
	int ret = make_mark(&mark, kind, photo, picture, err);

	if (ret <= 0)
		return ret;
	return store_mark(catalog, &mark, kind == MARK_PATH, err);
}

int forgotten_any(struct catalog *catalog, struct error *err)
{
	return db_exists(catalog, err, "SELECT 1 FROM forgotten LIMIT 1");
}

int forgotten_find_path(struct catalog *catalog, const char *path, int64_t *mark, struct error *err)
{
	return find_mark(catalog, MARK_PATH, &(struct photo){ .path = path }, &no_picture, mark,
			 err);
}

int forgotten_find_photo(struct catalog *catalog, const struct photo *photo,
			 const struct picture_traits *picture, struct error *err)
{
	int64_t id;
	int ret = 0;

	for (size_t i = 0; !ret && i < ARRAY_SIZE(mark_kinds); i++)
		ret = find_mark(catalog, mark_kinds[i], photo, picture, &id, err);
	return ret;
}

int forgotten_add_path(struct catalog *catalog, const char *path, struct error *err)
{
	return add_mark(catalog, MARK_PATH, &(struct photo){ .path = path }, &no_picture, err);
}

/* A path that the photo has left is free for others, and for the photo itself if it is shared. */
int forgotten_add_photo(struct catalog *catalog, const struct photo *photo,
			const struct picture_traits *picture, bool shared, struct error *err)
{
	int ret;

	if (!photo->deleted) {
		ret = forgotten_add_path(catalog, photo->path, err);
		if (ret)
			return ret;
	}
	if (shared && photo->deleted)
		return 0;
	if (shared)
		return add_mark(catalog, MARK_CONTENT_AT_PATH, photo, picture, err);
	ret = add_mark(catalog, MARK_CONTENT, photo, picture, err);
	if (ret)
		return ret;
	ret = add_mark(catalog, MARK_FINGERPRINT, photo, picture, err);
	if (ret)
		return ret;
	return add_mark(catalog, MARK_FEATURES, photo, picture, err);
}

int forgotten_remove_photo(struct catalog *catalog, const struct photo *photo,
			   const struct picture_traits *picture, struct error *err)
{
	bool found = false;
	int64_t id = 0;
	int ret = 0;

	for (size_t i = 0; !ret && i < ARRAY_SIZE(mark_kinds); i++) {
		ret = find_mark(catalog, mark_kinds[i], photo, picture, &id, err);
		found |= ret > 0;
		if (ret > 0)
			ret = db_run(catalog, err, "DELETE FROM forgotten WHERE id = ?",
				     DB_INT(id));
	}
	return ret ?: found;
}

int forgotten_list_paths(struct catalog *catalog, int64_t until, int64_t **marks, size_t *count,
			 struct error *err)
{
	return db_numbers(catalog, marks, count, err,
			  "SELECT id FROM forgotten WHERE path_since <= ? ORDER BY id",
			  DB_INT(until));
}

int forgotten_free_paths(struct catalog *catalog, const int64_t *marks, size_t count,
			 struct error *err)
{
	int ret;

	if (!count)
		return 0;
	ret = catalog_begin_write(catalog, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = db_run(catalog, err,
			     "DELETE FROM forgotten WHERE id = ? AND path_since NOTNULL",
			     DB_INT(marks[i]));
	return catalog_end(catalog, ret, err);
}

int forgotten_export(struct catalog *catalog, struct bytes *marks, struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	ret = db_query(catalog, &row, err,
		       "SELECT digest, path_since NOTNULL FROM forgotten ORDER BY digest");
	while (db_next(catalog, row, &ret, err)) {
		struct mark_record record = { .is_path = sqlite3_column_int(row, 1) };

		db_digest(row, 0, &record.digest);
		bytes_add(marks, &record, sizeof(record));
	}
	if (!ret && marks->failed)
		return error_memory(err);
	return ret;
}

int forgotten_merge(struct catalog *catalog, struct slice marks, struct word_list *paths,
		    struct error *err)
{
	struct mark_record record;
	sqlite3_stmt *row;
	int ret;

	if (marks.size % sizeof(record))
		return error_set(err, -EBADMSG, "the record of forgotten photos is cut short");
	ret = catalog_begin_write(catalog, err);
	while (!ret && slice_take(&marks, &record, sizeof(record)))
		ret = store_mark(catalog, &record.digest, record.is_path, err);
	ret = catalog_end(catalog, ret, err);
	if (ret)
		return ret;

	ret = db_query(catalog, &row, err,
		       "SELECT path, deleted, sha256 FROM photos"
		       " LEFT JOIN contents c ON c.id = content WHERE path NOTNULL");
	while (db_next(catalog, row, &ret, err)) {
		struct photo photo = { .path = db_text(row, 0) };
		int64_t id;

		db_digest(row, 2, &photo.content.digest);
		/* A path's mark says nothing of a photo that had left it. */
		if (sqlite3_column_int(row, 1))
			ret = find_mark(catalog, MARK_CONTENT, &photo, &no_picture, &id, err);
		else
			ret = forgotten_find_photo(catalog, &photo, &no_picture, err);
		if (ret > 0)
			ret = word_list_add_copy(paths, photo.path, err);
	}
	return ret;
}
