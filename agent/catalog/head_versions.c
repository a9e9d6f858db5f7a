// SPDX-License-Identifier: MIT
#include "catalog/head_versions.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/text.h"
#include "catalog/db.h"

static const char *const part_names[] = {
	[PART_WEIGHTS] = "weights", [PART_PROTOTYPES] = "prototypes",
	[PART_TRIAL] = "trial",	    [PART_BASELINE] = "baseline",
	[PART_LEARNED] = "learned", [PART_HELD_OUT] = "held out",
	[PART_DIGEST] = "digest",   [PART_SUFFIX] = "tail",
	[PART_CACHES] = "caches",   [PART_WORD_SCALE] = "word scale",
};

static void read_version(void *item, sqlite3_stmt *row)
{
	struct version *version = item;
	struct training *training = &version->training;
	int column = 0;

	text_copy(version->head, db_text(row, column++));
	version->number = sqlite3_column_int(row, column++);
	version->serving = sqlite3_column_int(row, column++);
	version->published = sqlite3_column_int64(row, column++);
	version->class_count = sqlite3_column_int64(row, column++);
	version->id = sqlite3_column_int64(row, column++);
	training->time = sqlite3_column_int64(row, column++);
	sscanf(db_text(row, column++), "%15s %31[^\n]", training->method, training->split);
	training->seed = sqlite3_column_int64(row, column++);
	training->examples = sqlite3_column_int64(row, column++);
	training->held_out = sqlite3_column_int64(row, column++);
	training->accuracy = sqlite3_column_double(row, column++);
	training->recall = sqlite3_column_double(row, column++);
	training->sequence = sqlite3_column_int64(row, column++);
	training->changes = sqlite3_column_int64(row, column++);
	training->last_content = sqlite3_column_int64(row, column++);
	text_copy(training->note, db_text(row, column++));
	version->tainted = sqlite3_column_int(row, column);
}

int versions_list(struct catalog *catalog, int64_t backbone, const char *head,
		  struct version **versions, size_t *count, struct error *err)
{
	return db_list(catalog, versions, count, read_version, err,
		       "SELECT name, version, serving, published, (SELECT count(*) FROM classes"
		       " WHERE head = id), t.* FROM heads JOIN trainings t ON head = id"
		       " WHERE backbone = ? AND name = coalesce(?, name) ORDER BY name, version",
		       DB_INT(backbone), DB_TEXT(head));
}

/*
 * The last number is kept in its own table, so that none is used again after a version is dropped.
 */
int version_add(struct catalog *catalog, int64_t backbone, struct stored_head *head,
		const struct training *training, struct error *err)
{
	char method[sizeof(training->method) + sizeof(training->split)];
	int64_t number;
	int ret = db_number(catalog, &number, err,
			    "INSERT INTO courses (head, last_version, changes)"
			    " VALUES (?1, max(?2, 1), 0) ON CONFLICT DO UPDATE"
			    " SET last_version = iif(?2, max(last_version, ?2), last_version + 1)"
			    " RETURNING last_version",
			    DB_TEXT(head->name), DB_INT(head->version));

	head->version = head->version ?: (int)number;
	if (ret)
		return ret;
	ret = head_store(catalog, backbone, head, err);
	if (ret)
		return ret;
	snprintf(method, sizeof(method), "%s%s%s", training->method, *training->split ? " " : "",
		 training->split);
	return db_run(
		catalog, err,
		"INSERT INTO trainings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
		DB_INT(head->id), DB_INT(training->time), DB_TEXT(method), DB_INT(training->seed),
		DB_INT(training->examples), DB_INT(training->held_out), DB_REAL(training->accuracy),
		DB_REAL(training->recall), DB_INT(training->sequence), DB_INT(training->changes),
		DB_INT(training->last_content), DB_TEXT(training->note));
}

int version_find(struct catalog *catalog, int64_t backbone, const char *head, int *number,
		 int64_t *id, struct error *err)
{
	int64_t found = *number;
	int ret = db_get(catalog, DB_INTO(id, &found), db_read_numbers, err,
			 "SELECT id, version FROM heads"
			 " WHERE backbone = ? AND name = ? AND iif(?3, version = ?3, serving)",
			 DB_INT(backbone), DB_TEXT(head), DB_INT(*number));

	*number = (int)found;
	return ret;
}

int version_drop(struct catalog *catalog, int64_t id, struct error *err)
{
	return db_run(catalog, err, "DELETE FROM heads WHERE id = ?", DB_INT(id));
}

int version_taint(struct catalog *catalog, int64_t id, struct error *err)
{
	return db_run(catalog, err, "UPDATE trainings SET tainted = 1 WHERE head = ?", DB_INT(id));
}

int part_store(struct catalog *catalog, int64_t head, enum part part, const void *data, size_t size,
	       struct error *err)
{
	return db_run(catalog, err, "INSERT INTO parts VALUES (?, ?, ?, ?)", DB_INT(head),
		      DB_TEXT(part_names[part]), DB_INT(XXH3_64bits(data, size)),
		      DB_BLOB(data ?: "", size));
}

#define SELECT_PARTS \
	"SELECT checksum, data, h.name, version, id FROM parts p JOIN heads h ON id = head "

static int check_part(const struct catalog *catalog, sqlite3_stmt *row, size_t wanted,
		      struct error *err)
{
	struct slice part = db_blob(row, 1);

	if ((!wanted || part.size == wanted) &&
	    (int64_t)XXH3_64bits(part.data, part.size) == sqlite3_column_int64(row, 0))
		return 0;
	if (!strcmp(db_text(row, 2), BASE_HEAD))
		return error_set(err, -EUCLEAN,
				 "the vocabulary's vectors in %s are damaged: run 'ndpipe repair'",
				 catalog->folder);
	return error_set(err, -EUCLEAN,
			 "version %d of the head '%s' in %s is damaged: use 'ndpipe train "
			 "--force', or a backup",
			 sqlite3_column_int(row, 3), db_text(row, 2), catalog->folder);
}

int part_load(struct catalog *catalog, int64_t head, enum part part, void **data, size_t *size,
	      struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_query(catalog, &row, err, SELECT_PARTS "WHERE head = ? AND p.name = ?",
			   DB_INT(head), DB_TEXT(part_names[part]));

	*data = NULL;
	if (!db_next(catalog, row, &ret, err) && !ret)
		ret = error_set(err, -ENOENT, "'ndpipe gc' has dropped that version's weights");
	if (ret)
		return ret;
	ret = check_part(catalog, row, *size, err);
	if (ret)
		goto stop;
	*size = sqlite3_column_bytes(row, 1);
	*data = malloc(*size + 1);
	if (*data)
		memcpy(*data, sqlite3_column_blob(row, 1) ?: "", *size);
	else
		ret = error_memory(err);
stop:
	db_stop(row);
	return ret;
}

int parts_verify(struct catalog *catalog, struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	ret = db_query(catalog, &row, err, SELECT_PARTS "WHERE serving");
	while (db_next(catalog, row, &ret, err))
		ret = check_part(catalog, row, 0, err);
	return ret;
}

int versions_drop_old(struct catalog *catalog, struct error *err)
{
	return db_run(catalog, err,
		      "DELETE FROM parts WHERE head IN"
		      " (SELECT id FROM heads old JOIN trainings ON head = id"
		      " WHERE NOT serving AND (tainted OR (SELECT count(*) FROM heads"
		      " WHERE name = old.name AND version > old.version) >= ?))",
		      DB_INT(VERSIONS_KEPT));
}

int compare_ids(const void *a, const void *b)
{
	int64_t first, second;

	memcpy(&first, a, sizeof(first)); /* a blob need not be aligned */
	memcpy(&second, b, sizeof(second));
	return ORDER(first, second);
}

int versions_visit_tainted(struct catalog *catalog, const int64_t *contents, size_t count,
			   bool taint, int (*visit)(void *context, const char *head, int version),
			   void *context, struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	if (!count)
		return 0;
	ret = db_query(catalog, &row, err,
		       SELECT_PARTS "WHERE p.name = 'learned' ORDER BY h.name, version");
	while (db_next(catalog, row, &ret, err)) {
		struct slice learned = db_blob(row, 1);
		bool found = false;
		int64_t content;

		while (!found && slice_take(&learned, &content, sizeof(content)))
			found = bsearch(&content, contents, count, sizeof(content), compare_ids);
		if (!found)
			continue;
		ret = visit(context, db_text(row, 2), sqlite3_column_int(row, 3));
		if (!ret && taint)
			ret = version_taint(catalog, sqlite3_column_int64(row, 4), err);
	}
	return ret;
}
