// SPDX-License-Identifier: MIT
/*
 * SQLite up to 3.51.2 can lose a transaction if one connection starts the log anew while another
 * starts a checkpoint (its "WAL-reset bug"). So here every write and every checkpoint happens under
 * LOCK_WRITER, but for that of the last connection to close, which has the database to itself.
 */
#include "catalog/connection.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "catalog/db.h"
#include "catalog/schema.h"

/* SQLite's own default. */
#define CHECKPOINT_PAGES 1000

/* A holder of LOCK_WRITER does not wait, since all other writers would wait for it in turn. */
static int on_busy(void *context, int tries)
{
	struct catalog *catalog = context;
	struct error ignored;

	if (!tries)
		catalog->busy_wait = (struct lock_wait){ 0 };
	return !catalog->writing &&
		!lock_wait_sleep(&catalog->busy_wait, catalog, LOCK_WRITER, &ignored);
}

/* A write without LOCK_WRITER is a mistake in our code, and is rolled back. */
static int before_commit(void *context)
{
	const struct catalog *catalog = context;

	return !catalog->writing && sqlite3_txn_state(catalog->db, "main") == SQLITE_TXN_WRITE;
}

static int after_commit(void *context, sqlite3 *db, const char *schema, int log_pages)
{
	if (log_pages >= CHECKPOINT_PAGES && !catalog_lock_is_held(context, LOCK_NO_CHECKPOINT))
		sqlite3_wal_checkpoint(db, schema);
	return SQLITE_OK;
}

/* The SQL function xxh3(BLOB). */
static void compute_checksum(sqlite3_context *call, int count, sqlite3_value **values)
{
	const void *data = sqlite3_value_blob(values[0]);

	sqlite3_result_int64(call, (int64_t)XXH3_64bits(data, sqlite3_value_bytes(values[0])));
}

static void set_hooks(struct catalog *catalog)
{
	sqlite3_busy_handler(catalog->db, on_busy, catalog);
	sqlite3_commit_hook(catalog->db, before_commit, catalog);
	sqlite3_wal_hook(catalog->db, after_commit, catalog);
}

int connection_open_file(struct catalog *catalog, const char *name, int flags, struct error *err)
{
	if (sqlite3_open_v2(name, &catalog->db, flags | SQLITE_OPEN_NOMUTEX, NULL))
		return db_failure(catalog->db, catalog->folder, err);
	if (sqlite3_create_function(catalog->db, "xxh3", 1, SQLITE_UTF8, NULL, compute_checksum,
				    NULL, NULL))
		return db_failure(catalog->db, catalog->folder, err);
	set_hooks(catalog);
	return 0;
}

void connection_close(struct catalog *catalog)
{
	for (size_t i = 0; i < catalog->statement_count; i++)
		sqlite3_finalize(catalog->statements[i].handle);
	free(catalog->statements);
	catalog->statements = NULL;
	catalog->statement_count = 0;
	if (catalog->db && catalog_lock_is_held(catalog, LOCK_NO_CHECKPOINT))
		sqlite3_db_config(catalog->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
	sqlite3_close(catalog->db);
	catalog->db = NULL;
}

/* The size of the write-ahead log of the database at @path, or -1 if it has none. */
static off_t log_size(const char *path)
{
	char log[PATH_MAX + sizeof("-wal")];
	struct stat info;

	snprintf(log, sizeof(log), "%s-wal", path);
	return stat(log, &info) ? -1 : info.st_size;
}

static int open_with_parameter(struct catalog *catalog, const char *path, const char *parameter,
			       int flags, struct error *err)
{
	char uri[3 * PATH_MAX + 32], *end = stpcpy(uri, "file://");

	for (const char *at = path; *at; at++)
		end += sprintf(end, strchr("%?#", *at) ? "%%%02X" : "%c", *at);
	sprintf(end, "?%s", parameter);
	return connection_open_file(catalog, uri, flags | SQLITE_OPEN_URI, err);
}

/*
 * SQLite's usual readers make a file of shared memory. One of an immutable database needs none but
 * passes over the log, which a crash may have left. One in exclusive mode reads the log, but would
 * make one where there is none.
 */
int connection_open_unshared(struct catalog *catalog, const char *path, struct error *err)
{
	const char *parameter = log_size(path) > 0 ? "vfs=unix-none" : "immutable=1";
	int ret;

	ret = open_with_parameter(catalog, path, parameter, SQLITE_OPEN_READONLY, err);
	if (ret)
		return ret;
	sqlite3_db_config(catalog->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
	return db_script(catalog, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY",
			 err);
}

/* Without locks or shared memory, which a backup's network filesystem may lack. */
int connection_open_unfinished(struct catalog *catalog, const char *path, struct error *err)
{
	int ret;

	ret = open_with_parameter(catalog, path, "vfs=unix-none", SQLITE_OPEN_READWRITE, err);
	if (ret)
		return ret;
	return db_script(catalog, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF",
			 err);
}

int connection_finish(struct catalog *catalog, struct error *err)
{
	int ret;

	ret = schema_use_log(catalog, err);
	if (ret)
		return ret;
	ret = connection_checkpoint(catalog, err);
	connection_close(catalog);
	return ret;
}

int connection_copy(struct catalog *to, struct catalog *from, struct error *err)
{
	sqlite3_backup *backup = sqlite3_backup_init(to->db, "main", from->db, "main");
	int result;

	if (!backup)
		return db_failure(to->db, to->folder, err);
	result = sqlite3_backup_step(backup, -1);
	sqlite3_backup_finish(backup);
	if (result == SQLITE_DONE)
		return 0;
	/* SQLite notes either side's failure in the destination. */
	return db_failure(to->db, result == SQLITE_CORRUPT ? from->folder : to->folder, err);
}

static int try_checkpoint(struct catalog *catalog, const char *schema, struct error *err)
{
	if (catalog_lock_is_held(catalog, LOCK_NO_CHECKPOINT))
		return -EBUSY;
	if (sqlite3_wal_checkpoint_v2(catalog->db, schema, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL))
		return db_failure(catalog->db, catalog->folder, err);
	return 0;
}

int connection_checkpoint(struct catalog *catalog, struct error *err)
{
	int ret = catalog_lock_for_writing(catalog, try_checkpoint, "main", LOCK_FEATURES, err);

	catalog_unlock_writing(catalog);
	return ret;
}

/* A read finds the log even if it then fails, and the last connection to close empties it. */
int connection_absorb_log(struct catalog *catalog, struct error *err)
{
	int ret;

	ret = connection_open_file(catalog, catalog->database, SQLITE_OPEN_READWRITE, err);
	if (!ret)
		db_script(catalog, "PRAGMA user_version", err);
	connection_close(catalog);
	if (ret || log_size(catalog->database) < 0)
		return ret;
	return error_set(err, -EBUSY,
			 "cannot move %s-wal into its database: another program has it open, or "
			 "the disk is full or failing",
			 catalog->database);
}

int connection_remove_database(const char *path, struct error *err)
{
	static const char *const suffixes[] = { "-wal", "-journal", "" };
	char file[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		int ret = path_format(file, err, "%s%s", path, suffixes[i]);

		if (ret)
			return ret;
		if (unlink(file) && errno != ENOENT)
			return error_errno(err, "cannot remove %s", file);
	}
	return 0;
}

/* From here on the connection sees one state of the catalog, whose features must stay in place. */
static int keep_one_snapshot(struct catalog *catalog, struct error *err)
{
	catalog->one_snapshot = true;
	catalog_unlock(catalog, LOCK_FORMAT);
	return catalog_lock(catalog, LOCK_FEATURES, F_RDLCK, true, err);
}

/* No connection is open, and LOCK_SETUP keeps new ones out until they can see our lock. */
static int open_alone(struct catalog *catalog, int *format, struct error *err)
{
	int ret;

	ret = keep_one_snapshot(catalog, err);
	if (ret)
		return ret;
	ret = catalog_lock(catalog, LOCK_NO_CHECKPOINT, F_RDLCK, true, err);
	if (ret)
		return ret;
	ret = connection_open_unshared(catalog, catalog->database, err);
	if (ret)
		return ret;
	return schema_identify(catalog, format, err);
}

static bool is_in_use(const struct catalog *catalog)
{
	return catalog_lock_is_held(catalog, LOCK_FORMAT) && log_size(catalog->database) >= 0;
}

static int open_database(struct catalog *catalog, enum catalog_mode mode, int *format,
			 struct error *err)
{
	int flags = catalog->read_only ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE;
	int ret;

	if (catalog->read_only && !is_in_use(catalog))
		return open_alone(catalog, format, err);
	ret = connection_open_file(catalog, catalog->database, flags, err);
	if (!ret)
		ret = schema_identify(catalog, format, err);
	if ((ret != -EIO && ret != -ENOSPC) || mode != CATALOG_PEEK || is_in_use(catalog))
		return ret;

	/* On a full disk there is no room for the shared memory. */
	catalog_set_read_only(catalog, err);
	connection_close(catalog);
	return open_alone(catalog, format, err);
}

/* The rest of the program knows the present format alone. */
static int upgrade_in_memory(struct catalog *catalog, struct error *err)
{
	struct catalog copy = { .lock_fd = -1 };
	int format = 0, ret;

	memcpy(copy.folder, catalog->folder, sizeof(copy.folder));
	ret = keep_one_snapshot(catalog, err);
	if (ret)
		return ret;
	ret = connection_open_file(&copy, ":memory:", SQLITE_OPEN_READWRITE, err);
	if (ret)
		goto close;
	ret = connection_copy(&copy, catalog, err);
	if (ret)
		goto close;
	ret = schema_identify(&copy, &format, err);
	if (ret)
		goto close;
	ret = schema_migrate(&copy, format, CATALOG_VERSION, err);
	if (ret)
		goto close;
	connection_close(catalog);
	catalog_unlock(catalog, LOCK_NO_CHECKPOINT);
	catalog->db = copy.db;
	catalog->statements = copy.statements;
	catalog->statement_count = copy.statement_count;
	set_hooks(catalog);
	return 0;

close:
	connection_close(&copy);
	return ret;
}

/*
 * Whoever else has an old catalog open is an older program, which would go on writing its format.
 */
static int upgrade_in_place(struct catalog *catalog, int format, struct error *err)
{
	struct error ignored;
	int ret;

	if (!format) {
		ret = schema_use_log(catalog, err);
		if (ret)
			return ret;
		return schema_migrate(catalog, format, CATALOG_VERSION, err);
	}
	ret = catalog_lock(catalog, LOCK_FORMAT, F_WRLCK, false, err);
	if (ret == -EAGAIN)
		return error_set(err, -EBUSY,
				 "the catalog in %s needs an upgrade to format %d, but an older "
				 "NDPipe has it open: stop or restart that agent or command",
				 catalog->folder, CATALOG_VERSION);
	if (ret)
		return ret;
	ret = schema_migrate(catalog, format, CATALOG_VERSION, err);
	catalog_lock(catalog, LOCK_FORMAT, F_RDLCK, false, &ignored);
	return ret;
}

static int open_present_format(struct catalog *catalog, enum catalog_mode mode, bool upgrade,
			       struct error *err)
{
	int format = 0, ret;

	ret = open_database(catalog, mode, &format, err);
	if (ret || format == CATALOG_VERSION)
		return ret;
	if (!catalog->read_only && (upgrade || !format)) {
		ret = upgrade_in_place(catalog, format, err);
		if (!ret || ret == -EUCLEAN || mode != CATALOG_PEEK)
			return ret;
		catalog_set_read_only(catalog, err);
	}
	ret = upgrade_in_memory(catalog, err);
	catalog->upgrade_deferred = !ret && !catalog->read_only;
	return ret;
}

int connection_open(struct catalog *catalog, enum catalog_mode mode, bool upgrade,
		    struct error *err)
{
	char shared_memory[PATH_MAX];
	struct error ignored;
	int ret;

	/* In this order, so that those who wait their turn do not block a migration. */
	ret = catalog_lock(catalog, LOCK_SETUP, catalog->read_only ? F_RDLCK : F_WRLCK, true, err);
	if (ret)
		return ret;
	ret = catalog_lock(catalog, LOCK_FORMAT, F_RDLCK, true, err);
	if (!ret)
		ret = open_present_format(catalog, mode, upgrade, err);
	catalog_unlock(catalog, LOCK_SETUP);

	stat(catalog->database, &catalog->locked[0]);
	if (!path_format(shared_memory, &ignored, "%s-shm", catalog->database))
		stat(shared_memory, &catalog->locked[1]);
	return ret;
}
