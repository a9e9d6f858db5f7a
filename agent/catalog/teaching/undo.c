// SPDX-License-Identifier: MIT
#include "catalog/teaching/undo.h"

#include "catalog/db.h"
#include "catalog/teaching/spellings.h"

/*
 * Fill the temporary table "undoing" with the target's changes. One is overtaken if its label is
 * no longer as the target left it, or has been taught and removed again since.
 */
static int choose_changes(struct catalog *catalog, int64_t target, struct error *err)
{
	int ret = db_script(catalog,
			    "CREATE TEMP TABLE IF NOT EXISTS undoing AS"
			    " SELECT *, 0 AS overtaken FROM label_changes WHERE 0",
			    err);

	if (ret)
		return ret;
	ret = db_run(catalog, err,
		     "INSERT INTO undoing SELECT c.*, t.taught_at IS NOT outcome"
		     " OR (outcome ISNULL AND EXISTS (SELECT 1 FROM label_changes later"
		     " JOIN batches ON time = later.batch WHERE later.content = c.content"
		     " AND later.head = c.head AND later.label = c.label AND later.batch > c.batch"
		     " AND NOT undone AND NOT undoes))"
		     " FROM label_changes c LEFT JOIN taught t USING (content, head, label)"
		     " WHERE batch = ? AND (outcome NOTNULL OR c.negative NOTNULL)",
		     DB_INT(target));
	if (ret)
		return ret;

	/* A label that was replaced stays away if its replacement has been corrected in turn. */
	return db_run(catalog, err,
		      "UPDATE undoing SET overtaken = 1 WHERE outcome ISNULL AND (content, head) IN"
		      " (SELECT content, head FROM undoing WHERE overtaken AND outcome NOTNULL)");
}

/* No label goes back on an earlier edit of a photo unless forgetting the photo would find it. */
static int restore_labels(struct catalog *catalog, struct error *err)
{
	struct spellings spellings = { 0 };
	sqlite3_stmt *row;
	int ret;

	ret = db_run(catalog, err,
		     "DELETE FROM taught WHERE (content, head, label) IN"
		     " (SELECT content, head, label FROM undoing WHERE NOT overtaken)");
	if (ret)
		return ret;
	ret = db_query(catalog, &row, err,
		       "SELECT rowid, head, label FROM undoing t WHERE NOT overtaken"
		       " AND negative NOTNULL AND (left_by OR " TAUGHT_HAS_PATH ")");
	while (db_next(catalog, row, &ret, err)) {
		const char *label = db_text(row, 2);

		ret = spellings_use_known(&spellings, catalog, db_text(row, 1), &label, err);
		if (!ret)
			ret = db_run(
				catalog, err,
				"INSERT INTO taught SELECT content, head, ?, negative, grouping,"
				" NULL, doubted_since, left_by, ?, taught_at, taught_by"
				" FROM undoing WHERE rowid = ? ON CONFLICT DO NOTHING",
				DB_TEXT(label), DB_INT(catalog->sequence),
				DB_INT(sqlite3_column_int64(row, 0)));
	}
	spellings_release(&spellings);
	return ret;
}

/* A head that was removed comes back with its kind, but with no version. */
static int restore_kinds(struct catalog *catalog, int64_t target, struct error *err)
{
	int ret = db_run(catalog, err,
			 "INSERT OR IGNORE INTO courses SELECT head, 0, 0, kind, kind_chosen"
			 " FROM kind_changes WHERE batch = ? AND outcome ISNULL",
			 DB_INT(target));

	if (ret)
		return ret;
	return db_run(
		catalog, err,
		"UPDATE courses SET kind = k.kind, kind_chosen = k.kind_chosen,"
		" changes = changes + 1 FROM kind_changes k"
		" WHERE batch = ? AND k.head = courses.head AND outcome = courses.kind_chosen",
		DB_INT(target));
}

/* If the target is an undoing, the batch that it took back is in force again, and so on. */
static int mark_undone(struct catalog *catalog, const struct label_batch *batch, int64_t target,
		       struct error *err)
{
	int ret = db_run(catalog, err,
			 "WITH RECURSIVE chain (id, is_undone) AS (VALUES (?, 1) UNION"
			 " SELECT undoes, NOT is_undone FROM batches JOIN chain ON time = id)"
			 " UPDATE batches SET undone = is_undone FROM chain WHERE time = id",
			 DB_INT(target));

	if (ret)
		return ret;
	return db_run(catalog, err, "UPDATE batches SET undoes = ? WHERE time = ?", DB_INT(target),
		      DB_INT(batch->time));
}

int batch_undo(struct catalog *catalog, const struct label_batch *batch, int64_t target,
	       uint64_t *kept, struct error *err)
{
	int64_t overtaken;
	int ret;

	*kept = 0;
	ret = db_exists(catalog, err,
			"SELECT 1 FROM batches WHERE time = ? AND time != ? AND NOT undone",
			DB_INT(target), DB_INT(batch->time));
	if (ret <= 0)
		return ret;
	ret = choose_changes(catalog, target, err);
	if (ret)
		return ret;
	ret = db_number(catalog, &overtaken, err,
			"SELECT count(*) FROM undoing t WHERE overtaken AND " TAUGHT_HAS_PATH);
	if (ret)
		return ret;
	*kept = overtaken;
	ret = restore_labels(catalog, err);
	if (ret)
		return ret;
	ret = restore_kinds(catalog, target, err);
	if (ret)
		return ret;
	ret = db_run(catalog, err, "DELETE FROM undoing");
	if (ret)
		return ret;
	return mark_undone(catalog, batch, target, err);
}
