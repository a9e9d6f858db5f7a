// SPDX-License-Identifier: MIT
#include "catalog/teaching/batches.h"

#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "catalog/db.h"

#define IS_EMPTY                                                      \
	"NOT EXISTS (SELECT 1 FROM label_changes WHERE batch = time)" \
	" AND NOT EXISTS (SELECT 1 FROM kind_changes WHERE batch = time)"

#define KEEP_FIRST_STATE " ON CONFLICT DO UPDATE SET outcome = excluded.outcome; END;"

/*
 * Triggers see every change, whichever statement makes it. They exist only within the batch's
 * transaction. Each %lld is the batch's time.
 */
#define CREATE_TRIGGERS                                                                         \
	"CREATE TEMP TRIGGER label_added AFTER INSERT ON taught BEGIN"                          \
	" INSERT INTO label_changes (content, head, label, batch, outcome)"                     \
	" VALUES (new.content, new.head, new.label, %lld, new.taught_at)" KEEP_FIRST_STATE      \
	"CREATE TEMP TRIGGER label_changed AFTER UPDATE OF taught_at ON taught BEGIN"           \
	" INSERT INTO label_changes VALUES (old.content, old.head, old.label, %lld,"            \
	" new.taught_at, old.negative, old.doubted_since, old.left_by, old.grouping,"           \
	" old.taught_at, old.taught_by)" KEEP_FIRST_STATE                                       \
	"CREATE TEMP TRIGGER label_removed AFTER DELETE ON taught BEGIN"                        \
	" INSERT INTO label_changes VALUES (old.content, old.head, old.label, %lld,"            \
	" NULL, old.negative, old.doubted_since, old.left_by, old.grouping,"                    \
	" old.taught_at, old.taught_by)" KEEP_FIRST_STATE                                       \
	"CREATE TEMP TRIGGER kind_chosen AFTER UPDATE OF kind_chosen ON courses"                \
	" WHEN new.kind_chosen != old.kind_chosen BEGIN INSERT INTO kind_changes"               \
	" VALUES (%lld, old.head, new.kind_chosen, old.kind, old.kind_chosen)" KEEP_FIRST_STATE \
	"CREATE TEMP TRIGGER head_removed AFTER DELETE ON courses BEGIN"                        \
	" INSERT INTO kind_changes"                                                             \
	" VALUES (%lld, old.head, NULL, old.kind, old.kind_chosen)" KEEP_FIRST_STATE

static const char drop_triggers[] = "DROP TRIGGER label_added; DROP TRIGGER label_changed;"
				    "DROP TRIGGER label_removed; DROP TRIGGER kind_chosen;"
				    "DROP TRIGGER head_removed";

int64_t batch_now(void)
{
	struct timespec now = { 0 };

	clock_gettime(CLOCK_REALTIME, &now);
	return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* The counter outlasts the batches, and they stand in for it if a repair has lost it. */
int batches_last_number(struct catalog *catalog, int64_t *number, struct error *err)
{
	return db_number(catalog, number, err,
			 "SELECT max(value) FROM (SELECT value FROM counters WHERE name = 'batch'"
			 " UNION ALL SELECT number FROM batches)");
}

/* The time is after every other batch's, even if the clock has been set back. */
static int number_batch(struct catalog *catalog, struct label_batch *batch, struct error *err)
{
	int ret = batches_last_number(catalog, &batch->number, err);

	if (ret)
		return ret;
	batch->number++;
	return db_number(catalog, &batch->time, err,
			 "SELECT max(?, coalesce(max(time), 0) + 1) FROM batches",
			 DB_INT(batch_now()));
}

static int create_triggers(struct catalog *catalog, long long time, struct error *err)
{
	char *script = sqlite3_mprintf(CREATE_TRIGGERS, time, time, time, time, time);
	int ret = script ? db_script(catalog, script, err) : error_memory(err);

	sqlite3_free(script);
	return ret;
}

int batch_begin(struct catalog *catalog, struct label_batch *batch, const char *command,
		struct error *err)
{
	int ret = catalog_begin_write(catalog, err);

	if (!ret && !batch->time)
		ret = number_batch(catalog, batch, err);
	if (ret)
		return ret;
	ret = db_run(catalog, err, "INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?, 0, 0, 0)",
		     DB_INT(batch->time), DB_INT(batch->number), DB_TEXT(batch->author),
		     DB_TEXT(command));
	if (ret)
		return ret;
	return create_triggers(catalog, batch->time, err);
}

static int keep_batch(struct catalog *catalog, const struct label_batch *batch, struct error *err)
{
	int ret = db_run(catalog, err,
			 "INSERT INTO counters VALUES ('batch', ?1) ON CONFLICT DO UPDATE"
			 " SET value = max(value, ?1)",
			 DB_INT(batch->number));

	if (ret)
		return ret;
	ret = db_run(catalog, err,
		     "UPDATE batches SET size = (SELECT count(*) FROM label_changes"
		     " WHERE batch = ?1) WHERE time = ?1",
		     DB_INT(batch->time));
	if (ret)
		return ret;
	return db_run(catalog, err,
		      "DELETE FROM batches WHERE time IN (SELECT time FROM"
		      " (SELECT time, row_number() OVER newest AS place,"
		      " sum(size) OVER newest AS total FROM batches"
		      " WINDOW newest AS (ORDER BY number DESC, time DESC))"
		      " WHERE place > ? OR (place > ? AND total > ?))",
		      DB_INT(BATCHES_KEPT), DB_INT(BATCHES_ALWAYS_KEPT), DB_INT(CHANGES_KEPT));
}

/* An undoing is kept even if it is empty, since it is what has marked another batch as undone. */
static int finish_batch(struct catalog *catalog, struct label_batch *batch, struct error *err)
{
	int ret = db_script(catalog, drop_triggers, err);

	if (ret)
		return ret;
	ret = db_run(catalog, err,
		     "DELETE FROM batches WHERE time = ? AND NOT undoes AND " IS_EMPTY,
		     DB_INT(batch->time));
	if (ret)
		return ret;
	if (!sqlite3_changes(catalog->db))
		return keep_batch(catalog, batch, err);
	batch->number = 0;
	return 0;
}

int batch_end(struct catalog *catalog, struct label_batch *batch, int status, struct error *err)
{
	if (!status)
		status = finish_batch(catalog, batch, err);
	return catalog_end(catalog, status, err);
}

static int count_labels(struct catalog *catalog, int64_t time, struct batch_counts *counts,
			struct error *err)
{
	int64_t taught = 0, removed = 0;
	int ret = db_get(catalog, DB_INTO(&taught, &removed), db_read_numbers, err,
			 "SELECT count(outcome), count(negative) FILTER (WHERE outcome ISNULL)"
			 " FROM label_changes t WHERE batch = ? AND " TAUGHT_HAS_PATH,
			 DB_INT(time));

	*counts = (struct batch_counts){ .taught = taught, .removed = removed };
	return MIN(ret, 0);
}

int batch_count_changes(struct catalog *catalog, const struct label_batch *batch,
			struct batch_counts *counts, struct error *err)
{
	int ret =
		db_run(catalog, err,
		       "INSERT INTO courses (head, last_version, changes)"
		       " SELECT head, 0, count(*) FROM label_changes WHERE batch = ?"
		       " GROUP BY head HAVING count(outcome) OR head IN (SELECT head FROM courses)"
		       " ON CONFLICT DO UPDATE SET changes = changes + excluded.changes",
		       DB_INT(batch->time));

	if (ret)
		return ret;
	ret = db_run(catalog, err,
		     "UPDATE photos SET sequence = ? WHERE deleted = 0 AND content IN"
		     " (SELECT content FROM label_changes WHERE batch = ?)",
		     DB_INT(catalog->sequence), DB_INT(batch->time));
	if (ret)
		return ret;
	return count_labels(catalog, batch->time, counts, err);
}

int batch_list_trained_heads(struct catalog *catalog, const struct label_batch *batch,
			     struct word_list *heads, struct memory_pool *pool, struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_query(catalog, &row, err,
			   "SELECT DISTINCT name FROM heads WHERE serving AND name IN"
			   " (SELECT head FROM label_changes WHERE batch = ?1"
			   " UNION SELECT head FROM kind_changes WHERE batch = ?1)",
			   DB_INT(batch->time));

	while (db_next(catalog, row, &ret, err))
		pool_append_word(pool, heads, db_text(row, 0));
	return pool->failed ? error_memory(err) : ret;
}

int batches_drop_empty(struct catalog *catalog, struct error *err)
{
	return db_run(catalog, err, "DELETE FROM batches WHERE size AND " IS_EMPTY);
}

int batch_find_number(struct catalog *catalog, int64_t time, int64_t *number, struct error *err)
{
	return db_number(catalog, number, err, "SELECT number FROM batches WHERE time = ?",
			 DB_INT(time));
}

static void read_summary(void *item, sqlite3_stmt *row)
{
	struct batch_summary *summary = item;

	summary->batch.time = sqlite3_column_int64(row, 0);
	summary->batch.number = sqlite3_column_int64(row, 1);
	text_copy(summary->batch.author, db_text(row, 2));
	text_copy(summary->command, db_text(row, 3));
	summary->undone = sqlite3_column_int(row, 4);
	summary->undoes = sqlite3_column_int64(row, 5);
}

static int describe_changes(struct catalog *catalog, struct batch_summary *summary,
			    struct memory_pool *pool, struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_query(catalog, &row, err,
			   "SELECT 0, head FROM (SELECT head FROM label_changes WHERE batch = ?1"
			   " UNION SELECT head FROM kind_changes WHERE batch = ?1 LIMIT ?2)"
			   " UNION ALL SELECT 1, label FROM (SELECT DISTINCT label"
			   " FROM label_changes WHERE batch = ?1 LIMIT ?2)",
			   DB_INT(summary->batch.time), DB_INT(BATCH_NAMES_LIMIT));

	while (db_next(catalog, row, &ret, err))
		pool_append_word(pool,
				 sqlite3_column_int(row, 0) ? &summary->labels : &summary->heads,
				 db_text(row, 1));
	if (ret)
		return ret;
	if (pool->failed)
		return error_memory(err);
	return count_labels(catalog, summary->batch.time, &summary->counts, err);
}

int batches_list(struct catalog *catalog, const struct batch_filter *filter,
		 struct batch_summary **batches, size_t *count, struct memory_pool *pool,
		 struct error *err)
{
	int ret =
		db_list(catalog, batches, count, read_summary, err,
			"SELECT time, number, author, command, undone,"
			" (SELECT number FROM batches WHERE time = b.undoes) FROM batches b"
			" WHERE ?2 IN (0, number) AND NOT (?3 AND (undoes OR undone))"
			" AND (?1 ISNULL"
			" OR EXISTS (SELECT 1 FROM label_changes WHERE batch = time AND head = ?1)"
			" OR EXISTS (SELECT 1 FROM kind_changes WHERE batch = time AND head = ?1))"
			" ORDER BY number DESC, time DESC LIMIT iif(?4, ?4, -1)",
			DB_TEXT(filter->head), DB_INT(filter->number), DB_INT(filter->next_to_undo),
			DB_INT(filter->limit));

	if (!*batches)
		return ret;
	if (!pool_adopt(pool, *batches))
		return error_memory(err);
	for (size_t i = 0; !ret && i < *count; i++)
		ret = describe_changes(catalog, &(*batches)[i], pool, err);
	return ret;
}
