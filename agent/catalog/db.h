/* SPDX-License-Identifier: MIT */
/* The state of a connection to a catalog, and helpers that run SQL. For agent/catalog/ alone. */
#pragma once

#include <sqlite3.h>
#include <string.h>

#include "base/bytes.h"
#include "base/copy_design.h"
#include "base/digest.h"
#include "base/path.h"
#include "catalog/catalog.h"
#include "catalog/lock.h"

#define FEATURES_FOLDER "features"
#define COPIES_FOLDER "copies"
#define LOCK_FILE "lock"
#define DAMAGED_DATABASE CATALOG_DATABASE ".damaged"
#define REBUILT_DATABASE CATALOG_DATABASE ".new"
#define UNFINISHED_BACKUP CATALOG_DATABASE ".part"

struct statement {
	const char *sql;
	sqlite3_stmt *handle;
};

struct catalog {
	char folder[PATH_MAX];
	char database[PATH_MAX]; /* the path of CATALOG_DATABASE in @folder */
	sqlite3 *db;
	bool exists;
	int lock_fd; /* -1 if it does not exist, or has no such file and cannot be given one */
	bool upgrade_deferred; /* it reads a migrated copy, in memory, of an older format */
	struct stat locked[2]; /* the database and its shared memory */
	bool read_only;
	struct error read_only_cause;
	bool one_snapshot; /* it sees no later change, and holds LOCK_FEATURES until it closes */
	bool reading; /* a snapshot holds LOCK_FEATURES */
	bool writing; /* it holds LOCK_WRITER */
	bool has_committed; /* it has committed a transaction with a sequence number */
	struct lock_wait busy_wait; /* for one of SQLite's own locks */
	int64_t sequence; /* of the write transaction, or 0 */
	struct statement *statements;
	size_t statement_count;
	struct photo_scope *scope; /* see photos_set_scope(); or NULL */
	struct segment *segment; /* the one last used, or NULL */
	struct pack *pack; /* the one that this transaction last wrote to, or NULL */
};

/* Make a catalog that has no connection and no lock yet. On failure too, call catalog_close(). */
int catalog_allocate(struct catalog **catalog, const char *folder, struct error *err);
int catalog_open_lock_file(struct catalog *catalog, enum catalog_mode mode, struct error *err);

/* All later writes fail with @cause. The first cause stays. */
void catalog_set_read_only(struct catalog *catalog, const struct error *cause);

/* As catalog_begin_write(), for changes that no follower of the catalog sees. */
int catalog_begin_unnumbered(struct catalog *catalog, struct error *err);

/* Rewrite the database, so that no file holds a trace of the rows that were deleted. */
int catalog_rewrite_database(struct catalog *catalog, struct error *err);

/* The path of the subfolder @name. With @make it is made, with the database's permissions. */
int catalog_subfolder(const struct catalog *catalog, char path[PATH_MAX], const char *name,
		      bool make, struct error *err);

/* In a write transaction: make the next export from any older cursor give every row again. */
int catalog_start_epoch(struct catalog *catalog, struct error *err);

struct db_value {
	int type; /* SQLITE_INTEGER, _FLOAT, _TEXT or _BLOB; a NULL pointer binds NULL */
	int64_t number; /* or the size of a blob */
	const void *data;
	double real;
};

/* clang-format off */
#define DB_INT(value) { .type = SQLITE_INTEGER, .number = (int64_t)(value) }
#define DB_REAL(value) { .type = SQLITE_FLOAT, .real = (value) }
#define DB_TEXT(text) { .type = SQLITE_TEXT, .data = (text) }
#define DB_BLOB(bytes, size) { .type = SQLITE_BLOB, .number = (int64_t)(size), .data = (bytes) }
/* clang-format on */
#define DB_PATH(path) DB_BLOB(path, strlen(path))
#define DB_DIGEST(digest) DB_BLOB((digest)->bytes, DIGEST_SIZE)
#define DB_DESIGN(design) DB_BLOB((design)->side ? (design) : NULL, sizeof(struct copy_design))
#define DB_VALUES(...) ((const struct db_value[]){ { 0 }, __VA_ARGS__ })

/*
 * Start a statement, whose rows db_next() then gives. It is prepared once and found again by the
 * address of its SQL, which must be a literal.
 */
#define db_query(catalog, row, err, sql, ...) \
	db_start(catalog, row, err, sql, DB_VALUES(__VA_ARGS__))
int db_start(struct catalog *catalog, sqlite3_stmt **row, struct error *err, const char *sql,
	     const struct db_value *values);

/*
 * Returns whether @row holds another row. The statement ends when there is none, when this sets
 * *@status to an error, or when *@status is not zero already. To end it otherwise, call db_stop().
 */
bool db_next(struct catalog *catalog, sqlite3_stmt *row, int *status, struct error *err);
#define db_stop(row) sqlite3_reset(row)

/* Run a statement to its end. *@number gets the first column of its first row, or 0. */
#define db_number(catalog, number, err, sql, ...) \
	db_finish(catalog, number, err, sql, DB_VALUES(__VA_ARGS__))
#define db_run(catalog, err, ...) db_number(catalog, &(int64_t){ 0 }, err, __VA_ARGS__)
int db_finish(struct catalog *catalog, int64_t *number, struct error *err, const char *sql,
	      const struct db_value *values);

/* Fills in @item from a row. */
typedef void db_reader(void *item, sqlite3_stmt *row);

db_reader db_read_number; /* @item is an int64_t, for the first column */
db_reader db_read_numbers; /* @item is DB_INTO(), with the address of an int64_t for each column */
#define DB_INTO(...) ((int64_t *[]){ __VA_ARGS__ })

/* Read the first row. Returns 1, or 0 with @item untouched if there is none. */
#define db_get(catalog, item, read, err, sql, ...) \
	db_read_first(catalog, item, read, err, sql, DB_VALUES(__VA_ARGS__))
#define db_exists(catalog, err, ...) \
	db_get(catalog, &(int64_t){ 0 }, db_read_number, err, __VA_ARGS__)
int db_read_first(struct catalog *catalog, void *item, db_reader *read, struct error *err,
		  const char *sql, const struct db_value *values);

/* Read every row into a new array, which the caller frees on failure too. */
#define db_list(catalog, items, count, read, err, sql, ...)                   \
	db_read_all(catalog, items, sizeof(**(items)), count, read, err, sql, \
		    DB_VALUES(__VA_ARGS__))
#define db_numbers(catalog, numbers, count, err, ...) \
	db_list(catalog, numbers, count, db_read_number, err, __VA_ARGS__)
int db_read_all(struct catalog *catalog, void *array_pointer, size_t item_size, size_t *count,
		db_reader *read, struct error *err, const char *sql, const struct db_value *values);

/* Run a query that has one row. *@text gets its first column, for the caller to free. */
#define db_string(catalog, text, err, sql, ...) \
	db_read_string(catalog, text, err, sql, DB_VALUES(__VA_ARGS__))
int db_read_string(struct catalog *catalog, char **text, struct error *err, const char *sql,
		   const struct db_value *values);

/* Several statements, with nothing bound. */
int db_script(struct catalog *catalog, const char *sql, struct error *err);

/* Describe the last failure of @db, whose file is in @folder. */
int db_failure(sqlite3 *db, const char *folder, struct error *err);

/* Returns -EUCLEAN. */
int db_damaged(const char *folder, const char *symptom, struct error *err);

/* These two last until the next row. The text is never NULL, but an empty blob's data is. */
const char *db_text(sqlite3_stmt *row, int column);
struct slice db_blob(sqlite3_stmt *row, int column);

void db_digest(sqlite3_stmt *row, int column, struct digest *digest);

/* It is all zeros if the column is NULL, or holds no sound one. */
void db_design(sqlite3_stmt *row, int column, struct copy_design *design);

/* For a row "t" of taught: whether some path holds its content, or held it until it was deleted. */
#define TAUGHT_HAS_PATH "EXISTS (SELECT 1 FROM photos WHERE content = t.content)"

/* Bounds for "WHERE path >= low AND path < high": everything below a folder. */
struct path_range {
	char low[PATH_MAX + 1], high[PATH_MAX + 1];
};

void path_range_below(struct path_range *range, const char *folder);
