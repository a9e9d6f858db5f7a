// SPDX-License-Identifier: MIT
#include "catalog/taught_labels.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/text.h"
#include "catalog/db.h"
#include "catalog/features.h"
#include "kernels/cpu/vector.h"

const char *head_kind_name(enum head_kind kind)
{
	static const char *const names[] = {
		[HEAD_KIND_CLASSES] = "classes", [HEAD_KIND_TAGS] = "tags"
	};

	return (size_t)kind < ARRAY_SIZE(names) ? names[kind] : NULL;
}

enum head_kind head_kind_from_name(const char *name)
{
	for (enum head_kind kind = HEAD_KIND_CLASSES; kind <= HEAD_KIND_TAGS; kind++)
		if (!strcmp(name, head_kind_name(kind)))
			return kind;
	return HEAD_KIND_UNSET;
}

/* A repaired catalog may hold any number. */
static enum head_kind read_kind(sqlite3_stmt *row, int column)
{
	enum head_kind kind = sqlite3_column_int(row, column);

	return head_kind_name(kind) ? kind : HEAD_KIND_UNSET;
}

int taught_check_label(const char *label, struct error *err)
{
	if (!*label)
		return error_set(err, -EINVAL, "the label is empty");
	if (strlen(label) > LABEL_LENGTH_LIMIT)
		return error_set(err, -EINVAL, "the label is over the limit of %s bytes",
				 text_number(LABEL_LENGTH_LIMIT));
	for (const char *at = label; *at;) {
		uint32_t character = text_next(&at);

		/* XML cannot hold the last two. */
		if (character == TEXT_INVALID || character == 0xfffe || character == 0xffff)
			return error_set(err, -EINVAL, "the label '%s' is not UTF-8 text", label);
		if (text_is_control(character))
			return error_set(err, -EINVAL,
					 "the label '%s' has a control character in it", label);
	}
	return 0;
}

/* Record that @count of a head's labels on @content have changed. Returns @count. */
static int count_changes(struct catalog *catalog, int64_t content, const char *head, int count,
			 struct error *err)
{
	int ret;

	if (!count)
		return 0;
	ret = db_run(catalog, err,
		     "INSERT INTO courses (head, last_version, changes) VALUES (?1, 0, ?2)"
		     " ON CONFLICT DO UPDATE SET changes = changes + ?2",
		     DB_TEXT(head), DB_INT(count));
	if (!ret)
		ret = content_touch(catalog, content, err);
	return ret ?: count;
}

/* A label keeps the spelling in which it was first taught. */
int taught_add(struct catalog *catalog, const struct taught *taught, int mistaken,
	       struct error *err)
{
	int ret = db_run(catalog, err,
			 "INSERT INTO taught VALUES (?1, ?2, coalesce((SELECT label FROM taught"
			 " WHERE head = ?2 AND label = ?3), ?3), ?4, ?5, nullif(?6, -1),"
			 " iif(?7, 0, NULL), NULL, ?8, ?9, ?10) ON CONFLICT DO UPDATE"
			 " SET negative = ?4, taught_at = ?9, taught_by = ?10,"
			 " grouping = coalesce(?5, grouping), mistaken = excluded.mistaken,"
			 " doubted_since = excluded.doubted_since, sequence = ?8"
			 " WHERE negative != ?4 OR grouping IS NOT coalesce(?5, grouping)"
			 " OR (doubted_since NOTNULL) != ?7",
			 DB_INT(taught->content), DB_TEXT(taught->head), DB_TEXT(taught->label),
			 DB_INT(taught->negative), DB_TEXT(taught->group), DB_INT(mistaken),
			 DB_INT(taught->flagged), DB_INT(catalog->sequence),
			 DB_INT(taught->taught_at), DB_TEXT(taught->taught_by));

	if (ret)
		return ret;
	return count_changes(catalog, taught->content, taught->head, sqlite3_changes(catalog->db),
			     err);
}

int taught_keep(struct catalog *catalog, const struct taught *taught, struct error *err)
{
	return db_run(catalog, err,
		      "UPDATE taught SET sequence = ?4, mistaken = iif(sequence = ?4, mistaken,"
		      " NULL) WHERE content = ?1 AND head = ?2 AND label = ?3",
		      DB_INT(taught->content), DB_TEXT(taught->head), DB_TEXT(taught->label),
		      DB_INT(catalog->sequence));
}

int taught_remove(struct catalog *catalog, int64_t content, const char *head, const char *label,
		  struct error *err)
{
	int ret = db_run(catalog, err,
			 "DELETE FROM taught WHERE content = ? AND head = ?"
			 " AND iif(?3 NOTNULL, label = ?3, sequence < ?4)",
			 DB_INT(content), DB_TEXT(head), DB_TEXT(label), DB_INT(catalog->sequence));

	if (ret)
		return ret;
	return count_changes(catalog, content, head, sqlite3_changes(catalog->db), err);
}

#define TAUGHT_COLUMNS "t.content, head, label, grouping, negative, doubted_since NOTNULL"
#define TAUGHT_DELETED "NOT EXISTS (SELECT 1 FROM photos WHERE content = t.content AND deleted = 0)"

static int visit_rows(struct catalog *catalog, taught_visitor *visit, void *context,
		      struct error *err, const char *sql, const struct db_value *values)
{
	sqlite3_stmt *row;
	int ret = db_start(catalog, &row, err, sql, values);

	while (db_next(catalog, row, &ret, err)) {
		struct taught taught = {
			.content = sqlite3_column_int64(row, 0),
			.head = db_text(row, 1),
			.label = db_text(row, 2),
			.group = (const char *)sqlite3_column_text(row, 3),
			.negative = sqlite3_column_int(row, 4),
			.flagged = sqlite3_column_int(row, 5),
			.path = db_text(row, 7),
			.deleted = sqlite3_column_int(row, 8),
			.taught_at = sqlite3_column_int64(row, 9),
			.taught_by = db_text(row, 10),
			.kind = read_kind(row, 11),
		};

		db_digest(row, 6, &taught.digest);
		ret = visit(context, &taught);
	}
	return ret;
}

int taught_visit(struct catalog *catalog, const char *head, taught_visitor *visit, void *context,
		 struct error *err)
{
	return visit_rows(
		catalog, visit, context, err,
		"SELECT " TAUGHT_COLUMNS ", sha256,"
		" (SELECT path FROM photos WHERE content = t.content"
		" ORDER BY deleted, id) AS path, " TAUGHT_DELETED
		", taught_at, taught_by, (SELECT kind FROM courses WHERE head = t.head)"
		" FROM taught t JOIN contents c ON c.id = t.content"
		" WHERE head = coalesce(?, head) AND path NOTNULL ORDER BY t.content, head, label",
		DB_VALUES(DB_TEXT(head)));
}

int taught_visit_content(struct catalog *catalog, int64_t content, taught_visitor *visit,
			 void *context, struct error *err)
{
	return visit_rows(catalog, visit, context, err,
			  "SELECT " TAUGHT_COLUMNS ", NULL, NULL, 0, taught_at, taught_by, 0"
			  " FROM taught t WHERE content = ? ORDER BY head, label",
			  DB_VALUES(DB_INT(content)));
}

int taught_exist(struct catalog *catalog, int64_t content, struct error *err)
{
	return db_exists(catalog, err, "SELECT 1 FROM taught WHERE content = ? LIMIT 1",
			 DB_INT(content));
}

int taught_find(struct catalog *catalog, const char *head, const char *label, bool negative,
		int64_t **contents, size_t *count, struct error *err)
{
	return db_numbers(catalog, contents, count, err,
			  "SELECT content FROM taught WHERE head = ? AND label = ?"
			  " AND negative = ? AND doubted_since ISNULL",
			  DB_TEXT(head), DB_TEXT(label), DB_INT(negative));
}

/* A look-up for each label, where DISTINCT would read every row. */
int taught_list_labels(struct catalog *catalog, struct stored_head *head, const char *name,
		       struct error *err)
{
	const char *last = "";

	*head = (struct stored_head){ 0 };
	text_copy(head->name, name);
	for (;;) {
		struct class_name *class;
		sqlite3_stmt *row;
		int ret = db_query(catalog, &row, err,
				   "SELECT label FROM taught WHERE head = ? AND label > ?"
				   " ORDER BY label LIMIT 1",
				   DB_TEXT(name), DB_TEXT(last));

		if (!db_next(catalog, row, &ret, err))
			return ret;
		class = array_append(head->classes, head->class_count);
		if (class)
			*class = (struct class_name){ .name = strdup(db_text(row, 0)),
						      .synonyms = strdup(db_text(row, 0)) };
		db_stop(row);
		if (!class || !class->name || !class->synonyms)
			return error_memory(err);
		last = class->name;
	}
}

static void read_head_state(void *item, sqlite3_stmt *row)
{
	struct head_state *state = item;

	text_copy(state->head, db_text(row, 0));
	state->changes = sqlite3_column_int64(row, 1);
	state->last_version = sqlite3_column_int(row, 2);
	state->kind = read_kind(row, 3);
	state->kind_chosen = sqlite3_column_int64(row, 4);
}

#define SELECT_STATES "SELECT head, changes, last_version, kind, kind_chosen FROM courses "

int head_states_list(struct catalog *catalog, struct head_state **states, size_t *count,
		     struct error *err)
{
	return db_list(catalog, states, count, read_head_state, err, SELECT_STATES "ORDER BY head");
}

int head_state_find(struct catalog *catalog, struct head_state *state, const char *head,
		    struct error *err)
{
	int ret;

	*state = (struct head_state){ 0 };
	text_copy(state->head, head);
	ret = db_get(catalog, state, read_head_state, err, SELECT_STATES "WHERE head = ?",
		     DB_TEXT(head));
	return MIN(ret, 0);
}

int head_is_untaught(struct catalog *catalog, const char *head, struct error *err)
{
	int ret = db_exists(catalog, err,
			    "SELECT 1 FROM taught WHERE head = ?1 UNION ALL"
			    " SELECT 1 FROM courses WHERE head = ?1 AND kind_chosen LIMIT 1",
			    DB_TEXT(head));

	return ret < 0 ? ret : !ret;
}

/* A choice that comes again with each piece of one batch counts once. */
int head_set_kind(struct catalog *catalog, const char *head, enum head_kind kind, int64_t chosen,
		  struct error *err)
{
	int ret = db_run(catalog, err, "INSERT OR IGNORE INTO courses SELECT ?, 0, 0, 0, 0 WHERE ?",
			 DB_TEXT(head), DB_INT(chosen));

	if (ret)
		return ret;
	return db_run(catalog, err,
		      "UPDATE courses SET kind = ?2, kind_chosen = ?3,"
		      " changes = changes + (kind_chosen != ?3) WHERE head = ?1",
		      DB_TEXT(head), DB_INT(kind), DB_INT(chosen));
}

int head_state_count(struct catalog *catalog, const char *head, int64_t since,
		     struct head_state_counts *counts, struct error *err)
{
	int ret = db_get(catalog,
			 DB_INTO(&counts->taught, &counts->flagged, &counts->tested,
				 &counts->mistaken, &counts->deleted),
			 db_read_numbers, err,
			 "SELECT count(*), count(doubted_since),"
			 " count(mistaken) FILTER (WHERE sequence > ?2),"
			 " count(*) FILTER (WHERE sequence > ?2 AND mistaken),"
			 " count(*) FILTER (WHERE " TAUGHT_DELETED ")"
			 " FROM taught t WHERE +head = ?1 AND " TAUGHT_HAS_PATH,
			 DB_TEXT(head), DB_INT(since));

	return MIN(ret, 0);
}

/* Returns 1 or 0. Without the same fingerprint, both need sound features. */
static int is_same_picture(struct catalog *catalog, const struct backbone *backbone, int64_t first,
			   int64_t second, struct error *err)
{
	size_t count = backbone->feature_count;
	float *a, *b;
	int ret;

	ret = db_exists(catalog, err,
			"SELECT 1 FROM contents a JOIN contents b USING (fingerprint)"
			" WHERE a.id = ? AND b.id = ? AND fingerprint != 0",
			DB_INT(first), DB_INT(second));
	if (ret)
		return ret;
	a = calloc(2 * count, sizeof(*a));
	if (!a)
		return error_memory(err);
	b = a + count;
	ret = features_load(catalog, backbone, first, a, err);
	if (ret > 0)
		ret = features_load(catalog, backbone, second, b, err);
	if (ret > 0)
		ret = cpu_dot(a, b, count) >=
			SAME_PICTURE_COSINE * cpu_length(a, count) * cpu_length(b, count);
	free(a);
	return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
}

/* So that a batch is undone on the photo as it is now. */
static int pass_on_history(struct catalog *catalog, const struct backbone *backbone, int64_t from,
			   int64_t to, struct error *err)
{
	int same = is_same_picture(catalog, backbone, from, to, err);

	if (same < 0)
		return same;
	return db_run(catalog, err,
		      "INSERT OR IGNORE INTO label_changes SELECT ?1, head, label, batch, outcome,"
		      " negative, coalesce(doubted_since, iif(?3, NULL, ?2)), NULL, grouping,"
		      " taught_at, taught_by FROM label_changes WHERE content = ?2",
		      DB_INT(to), DB_INT(from), DB_INT(same));
}

/*
 * Flagged labels remember the content that they were given to, which a later edit may match again.
 */
static int pass_on(struct catalog *catalog, const struct backbone *backbone, int64_t from,
		   int64_t to, struct error *err)
{
	size_t count;
	int64_t *origins;
	int ret = db_numbers(
		catalog, &origins, &count, err,
		"SELECT DISTINCT coalesce(doubted_since, content) FROM taught WHERE content = ?",
		DB_INT(from));

	for (size_t i = 0; !ret && i < count; i++) {
		int same = is_same_picture(catalog, backbone, origins[i], to, err);

		ret = same < 0 ? same :
				 db_run(catalog, err,
					"INSERT INTO taught SELECT ?1, head, label, negative,"
					" grouping, mistaken, iif(?4, NULL, ?3), NULL, sequence,"
					" taught_at, taught_by FROM taught WHERE content = ?2"
					" AND coalesce(doubted_since, content) = ?3",
					DB_INT(to), DB_INT(from), DB_INT(origins[i]), DB_INT(same));
	}
	free(origins);
	if (ret)
		return ret;
	ret = pass_on_history(catalog, backbone, from, to, err);
	if (ret)
		return ret;
	return content_touch(catalog, to, err);
}

/*
 * The paths that @from had left become those of @to, so that the labels count once, and forgetting
 * @to finds them. Without its inode, a file that comes back to one is read again. A path other
 * than @leaving that still holds @from keeps them.
 */
static int pass_on_former_paths(struct catalog *catalog, int64_t from, int64_t to,
				const char *leaving, struct error *err)
{
	return db_run(catalog, err,
		      "UPDATE photos SET content = ?2, inode = NULL WHERE content = ?1 AND deleted"
		      " AND NOT EXISTS (SELECT 1 FROM photos"
		      " WHERE content = ?1 AND deleted = 0 AND path != ?3)",
		      DB_INT(from), DB_INT(to), DB_PATH(leaving));
}

/* For a photo whose labels have all been taken away, which may yet be undone. */
static int follow_with_history(struct catalog *catalog, const struct backbone *backbone,
			       const struct photo *photo, struct error *err)
{
	int64_t earlier;
	int ret;

	ret = db_number(catalog, &earlier, err,
			"SELECT content FROM photos p WHERE path = ? AND content != ? AND EXISTS"
			" (SELECT 1 FROM label_changes WHERE content = p.content)",
			DB_PATH(photo->path), DB_INT(photo->content.id));
	if (ret || !earlier || !photo->content.id)
		return ret;
	return pass_on_history(catalog, backbone, earlier, photo->content.id, err);
}

int taught_follow_path(struct catalog *catalog, const struct backbone *backbone,
		       const struct photo *photo, struct error *err)
{
	int64_t earlier;
	int ret;

	ret = db_number(catalog, &earlier, err,
			"SELECT content FROM photos p WHERE path = ? AND content != ? AND EXISTS"
			" (SELECT 1 FROM taught WHERE content = p.content)",
			DB_PATH(photo->path), DB_INT(photo->content.id));
	if (ret)
		return ret;
	if (!earlier)
		return follow_with_history(catalog, backbone, photo, err);
	/* So that forgetting the path finds them. */
	ret = db_run(catalog, err,
		     "UPDATE taught SET left_by = (SELECT id FROM photos WHERE path = ?)"
		     " WHERE content = ?",
		     DB_PATH(photo->path), DB_INT(earlier));
	if (ret || !photo->content.id)
		return ret;
	ret = taught_exist(catalog, photo->content.id, err);
	if (!ret)
		ret = pass_on(catalog, backbone, earlier, photo->content.id, err);
	if (ret < 0)
		return ret;
	return pass_on_former_paths(catalog, earlier, photo->content.id, photo->path, err);
}

int taught_follow_move(struct catalog *catalog, const struct backbone *backbone, int64_t from,
		       int64_t to, struct error *err)
{
	int ret;

	ret = db_run(catalog, err,
		     "UPDATE taught SET left_by = coalesce((SELECT min(id) FROM photos"
		     " WHERE content = ?1), left_by) WHERE content = ?1",
		     DB_INT(from));
	if (ret)
		return ret;
	ret = pass_on(catalog, backbone, from, to, err);
	if (ret)
		return ret;
	return pass_on_former_paths(catalog, from, to, "", err);
}

static void read_picture(void *item, sqlite3_stmt *row)
{
	struct taught_picture *picture = item;

	picture->content = sqlite3_column_int64(row, 0);
	picture->area = sqlite3_column_int64(row, 1);
	picture->sequence = sqlite3_column_int64(row, 2);
	picture->width = sqlite3_column_int(row, 3);
	text_copy(picture->taken, db_text(row, 4));
	picture->fingerprint = sqlite3_column_int64(row, 5);
}

int taught_list_pictures(struct catalog *catalog, int64_t deleted_after,
			 struct taught_picture **pictures, size_t *count, struct error *err)
{
	return db_list(
		catalog, pictures, count, read_picture, err,
		"SELECT c.id, width * height AS area, t.sequence, width, taken, fingerprint FROM"
		" (SELECT content, max(sequence) AS sequence, count(left_by) AS left_labels"
		" FROM taught GROUP BY content) t JOIN contents c ON c.id = t.content"
		" WHERE iif(EXISTS (SELECT 1 FROM photos WHERE content = c.id AND deleted = 0),"
		" ?1 < 0, NOT left_labels AND"
		" ?1 < (SELECT max(sequence) FROM photos WHERE content = c.id))"
		" ORDER BY area, c.id",
		DB_INT(deleted_after));
}
