// SPDX-License-Identifier: MIT
#include "catalog/db.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"

int db_damaged(const char *folder, const char *symptom, struct error *err)
{
	return error_set(err, -EUCLEAN,
			 "%s/" CATALOG_DATABASE
			 " is damaged (%s): run 'ndpipe repair', or restore it from a backup",
			 folder, symptom);
}

int db_failure(sqlite3 *db, const char *folder, struct error *err)
{
	int code = sqlite3_errcode(db) & 0xff, cause = sqlite3_system_errno(db);

	switch (code) {
	case SQLITE_FULL:
		return error_code(err, -ENOSPC, "cannot write the catalog in %s", folder);
	case SQLITE_BUSY:
		return error_set(err, -EBUSY,
				 "the catalog in %s is held by another program for too long",
				 folder);
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
		return db_damaged(folder, sqlite3_errmsg(db), err);
	case SQLITE_IOERR:
	case SQLITE_CANTOPEN:
		if (cause)
			return error_set(err, -EIO, "%s/" CATALOG_DATABASE ": %s: %s", folder,
					 sqlite3_errmsg(db), strerrordesc_np(cause));
		break;
	default:
		break;
	}
	return error_set(err, -EIO, "%s/" CATALOG_DATABASE ": %s", folder, sqlite3_errmsg(db));
}

static int prepare(struct catalog *catalog, sqlite3_stmt **handle, const char *sql,
		   struct error *err)
{
	struct statement *statement;

	for (size_t i = 0; i < catalog->statement_count; i++) {
		*handle = catalog->statements[i].handle;
		if (catalog->statements[i].sql == sql)
			return 0;
	}
	if (sqlite3_prepare_v3(catalog->db, sql, -1, SQLITE_PREPARE_PERSISTENT, handle, NULL))
		return db_failure(catalog->db, catalog->folder, err);
	statement = array_append(catalog->statements, catalog->statement_count);
	if (!statement) {
		sqlite3_finalize(*handle);
		*handle = NULL;
		return error_memory(err);
	}
	*statement = (struct statement){ .sql = sql, .handle = *handle };
	return 0;
}

static int bind(sqlite3_stmt *handle, int index, const struct db_value *value)
{
	if (value->type == SQLITE_INTEGER)
		return sqlite3_bind_int64(handle, index, value->number);
	if (value->type == SQLITE_FLOAT)
		return sqlite3_bind_double(handle, index, value->real);
	if (value->type == SQLITE_TEXT)
		return sqlite3_bind_text(handle, index, value->data, -1, SQLITE_TRANSIENT);
	return sqlite3_bind_blob64(handle, index, value->data, value->number, SQLITE_TRANSIENT);
}

int db_start(struct catalog *catalog, sqlite3_stmt **row, struct error *err, const char *sql,
	     const struct db_value *values)
{
	int ret = prepare(catalog, row, sql, err);

	for (int i = 1; !ret && i <= sqlite3_bind_parameter_count(*row); i++)
		if (bind(*row, i, &values[i]))
			ret = db_failure(catalog->db, catalog->folder, err);
	return ret;
}

bool db_next(struct catalog *catalog, sqlite3_stmt *row, int *status, struct error *err)
{
	int result = *status ? SQLITE_DONE : sqlite3_step(row);

	if (result == SQLITE_ROW)
		return true;
	if (result != SQLITE_DONE)
		*status = db_failure(catalog->db, catalog->folder, err);
	sqlite3_reset(row);
	return false;
}

int db_finish(struct catalog *catalog, int64_t *number, struct error *err, const char *sql,
	      const struct db_value *values)
{
	sqlite3_stmt *row;
	int ret = db_start(catalog, &row, err, sql, values);

	*number = 0;
	for (bool first = true; db_next(catalog, row, &ret, err); first = false)
		if (first)
			*number = sqlite3_column_int64(row, 0);
	return ret;
}

void db_read_number(void *item, sqlite3_stmt *row)
{
	*(int64_t *)item = sqlite3_column_int64(row, 0);
}

void db_read_numbers(void *item, sqlite3_stmt *row)
{
	int64_t **places = item;

	for (int column = 0; column < sqlite3_column_count(row); column++)
		*places[column] = sqlite3_column_int64(row, column);
}

int db_read_first(struct catalog *catalog, void *item, db_reader *read, struct error *err,
		  const char *sql, const struct db_value *values)
{
	sqlite3_stmt *row;
	int ret = db_start(catalog, &row, err, sql, values);

	if (!db_next(catalog, row, &ret, err))
		return ret;
	read(item, row);
	db_stop(row);
	return 1;
}

int db_read_all(struct catalog *catalog, void *array_pointer, size_t item_size, size_t *count,
		db_reader *read, struct error *err, const char *sql, const struct db_value *values)
{
	sqlite3_stmt *row;
	int ret = db_start(catalog, &row, err, sql, values);

	memset(array_pointer, 0, sizeof(void *));
	*count = 0;
	while (db_next(catalog, row, &ret, err)) {
		void *item = array_grow(array_pointer, *count, item_size);

		if (!item) {
			db_stop(row);
			return error_memory(err);
		}
		read(item, row);
		++*count;
	}
	return ret;
}

static void read_string(void *item, sqlite3_stmt *row)
{
	*(char **)item = strdup(db_text(row, 0));
}

int db_read_string(struct catalog *catalog, char **text, struct error *err, const char *sql,
		   const struct db_value *values)
{
	int ret;

	*text = NULL;
	ret = db_read_first(catalog, text, read_string, err, sql, values);
	if (ret < 0)
		return ret;
	return *text ? 0 : error_memory(err);
}

int db_script(struct catalog *catalog, const char *sql, struct error *err)
{
	if (sqlite3_exec(catalog->db, sql, NULL, NULL, NULL))
		return db_failure(catalog->db, catalog->folder, err);
	return 0;
}

const char *db_text(sqlite3_stmt *row, int column)
{
	return (const char *)sqlite3_column_text(row, column) ?: "";
}

struct slice db_blob(sqlite3_stmt *row, int column)
{
	/* The size comes second, since asking for the data may convert the value. */
	const uint8_t *data = sqlite3_column_blob(row, column);

	return (struct slice){ .data = data, .size = data ? sqlite3_column_bytes(row, column) : 0 };
}

void db_digest(sqlite3_stmt *row, int column, struct digest *digest)
{
	struct slice blob = db_blob(row, column);

	*digest = (struct digest){ 0 };
	if (blob.size == DIGEST_SIZE)
		memcpy(digest->bytes, blob.data, DIGEST_SIZE);
}

void path_range_below(struct path_range *range, const char *folder)
{
	const char *stem = folder[1] ? folder : "";

	snprintf(range->low, sizeof(range->low), "%s/", stem);
	snprintf(range->high, sizeof(range->high), "%s%c", stem, '/' + 1);
}

void db_design(sqlite3_stmt *row, int column, struct copy_design *design)
{
	struct slice blob = db_blob(row, column);

	if (!slice_take(&blob, design, sizeof(*design)) || blob.size ||
	    !copy_design_is_sound(design))
		*design = (struct copy_design){ 0 };
}
