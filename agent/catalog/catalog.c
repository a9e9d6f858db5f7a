// SPDX-License-Identifier: MIT
#include "catalog/catalog.h"

#include <fcntl.h>
#include <fts.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/db.h"
#include "catalog/pack.h"
#include "catalog/segment.h"

/* Long enough for another program to rewrite the database of a very large catalog. */
#define BUSY_MILLISECONDS (10 * 60 * 1000)

#define SERVICE_STATE "/var/lib/ndpipe"

int catalog_locate(char folder[PATH_MAX], const char *given, struct error *err)
{
	const char *chosen = given ?: getenv("NDPIPE_STATE");
	char base[PATH_MAX];

	if (chosen && *chosen)
		return path_format(folder, err, "%s", chosen);
	if (!access(SERVICE_STATE "/" CATALOG_DATABASE, F_OK))
		return path_format(folder, err, SERVICE_STATE);
	return path_from_environment(base, "XDG_STATE_HOME", ".local/state", err) ?:
		path_format(folder, err, "%s/ndpipe", base);
}

int catalog_lock(struct catalog *catalog, int64_t lock, short type, bool wait, struct error *err)
{
	struct flock range = { .l_type = type, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1 };

	if (!catalog_exists(catalog))
		return 0;
	while (fcntl(catalog->lock_fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range))
		if (errno != EINTR)
			return error_errno(err, "cannot lock the catalog in %s", catalog->folder);
	return 0;
}

static int open_database(struct catalog *catalog, const char *path, struct error *err)
{
	if (sqlite3_open_v2(path, &catalog->db,
			    SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL))
		return db_failure(catalog->db, catalog->folder, err);
	sqlite3_busy_timeout(catalog->db, BUSY_MILLISECONDS);
	return schema_prepare(catalog, err);
}

/* Features come only after the database is made, so with them it cannot be missing or empty. */
static int refuse_lost_database(const struct catalog *catalog, const char *database,
				const char *unfinished, struct error *err)
{
	char features[PATH_MAX];
	struct stat info;
	bool has_features = !path_format(features, err, "%s/" FEATURES_FOLDER, catalog->folder) &&
		!access(features, F_OK);

	if (stat(database, &info) ? errno != ENOENT : info.st_size > 0)
		return 0;
	if (!access(unfinished, F_OK))
		return error_set(err, -EUCLEAN, "%s holds a backup that was never finished",
				 catalog->folder);
	if (has_features)
		return error_set(
			err, -EUCLEAN,
			"%s is missing or empty: restore the catalog from a backup, or remove its folder to start again",
			database);
	return 0;
}

static int open_folder(struct catalog *catalog, enum catalog_mode mode, struct error *err)
{
	char database[PATH_MAX], unfinished[PATH_MAX], lock[PATH_MAX];
	int ret;

	ret = path_format(database, err, "%s/" CATALOG_DATABASE, catalog->folder)      ?:
		path_format(unfinished, err, "%s/" UNFINISHED_BACKUP, catalog->folder) ?:
		path_format(lock, err, "%s/lock", catalog->folder);
	if (ret)
		return ret;
	ret = refuse_lost_database(catalog, database, unfinished, err);
	if (ret)
		return ret;
	if (access(database, F_OK)) {
		if (errno != ENOENT)
			return error_errno(err, "cannot open the catalog in %s", catalog->folder);
		if (mode == CATALOG_PEEK)
			return open_database(catalog, ":memory:", err);
		ret = file_make_folders(catalog->folder, 0700, err);
		if (ret)
			return ret;
	}

	catalog->lock_fd = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
	if (catalog->lock_fd < 0)
		return error_errno(err, "cannot open the catalog in %s for writing",
				   catalog->folder);
	if (access(database, F_OK)) {
		close(open(database, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
		file_inherit_owner(database);
		file_inherit_owner(lock);
	}
	/* In this order, so that those who wait their turn do not stand in the way of a migration. */
	return catalog_lock(catalog, LOCK_SETUP, F_WRLCK, true, err)   ?:
		catalog_lock(catalog, LOCK_FORMAT, F_RDLCK, true, err) ?:
		open_database(catalog, database, err)		       ?:
		catalog_lock(catalog, LOCK_SETUP, F_UNLCK, true, err);
}

static void note_locked_files(struct catalog *catalog)
{
	static const char *const names[] = { CATALOG_DATABASE, CATALOG_DATABASE "-shm" };
	char path[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!path_format(path, &(struct error){ "" }, "%s/%s", catalog->folder, names[i]))
			stat(path, &catalog->locked[i]);
}

bool catalog_locks_file(const struct catalog *catalog, const struct stat *info)
{
	for (size_t i = 0; i < ARRAY_SIZE(catalog->locked); i++)
		if (info->st_ino && info->st_ino == catalog->locked[i].st_ino &&
		    info->st_dev == catalog->locked[i].st_dev)
			return true;
	return false;
}

int catalog_open(struct catalog **catalog, const char *folder, enum catalog_mode mode,
		 struct error *err)
{
	int ret;

	*catalog = calloc(1, sizeof(**catalog));
	if (!*catalog)
		return error_memory(err);
	(*catalog)->lock_fd = -1;
	ret = path_absolute((*catalog)->folder, folder, err) ?: open_folder(*catalog, mode, err);
	if (ret) {
		catalog_close(*catalog);
		*catalog = NULL;
	} else {
		note_locked_files(*catalog);
	}
	return ret;
}

void catalog_close(struct catalog *catalog)
{
	if (!catalog)
		return;
	for (size_t i = 0; i < catalog->statement_count; i++)
		sqlite3_finalize(catalog->statements[i].handle);
	free(catalog->statements);
	sqlite3_close(catalog->db);
	segment_close(catalog->segment);
	pack_close(catalog->pack);
	if (catalog->lock_fd >= 0)
		close(catalog->lock_fd);
	free(catalog);
}

const char *catalog_folder(const struct catalog *catalog)
{
	return catalog->folder;
}

bool catalog_exists(const struct catalog *catalog)
{
	return catalog->lock_fd >= 0;
}

int catalog_begin_write(struct catalog *catalog, struct error *err)
{
	int ret;

	ret = db_run(catalog, err, "BEGIN IMMEDIATE");
	if (ret)
		return ret;
	return db_number(
		catalog, &catalog->sequence, err,
		"UPDATE counters SET value = value + 1 WHERE name = 'sequence' RETURNING value");
}

int catalog_start_epoch(struct catalog *catalog, struct error *err)
{
	return db_run(catalog, err, "UPDATE counters SET value = ? WHERE name = 'epoch'",
		      DB_INT(catalog->sequence));
}

int catalog_begin_read(struct catalog *catalog, struct error *err)
{
	catalog->reading = true;
	/* A snapshot starts at its first read, not at BEGIN. */
	return catalog_lock(catalog, LOCK_FEATURES, F_RDLCK, true, err) ?:
		db_run(catalog, err, "BEGIN")				?:
		db_run(catalog, err, "SELECT value FROM counters");
}

int catalog_end(struct catalog *catalog, int status, struct error *err)
{
	struct error ignored;

	/* Features and copies reach the disk before the rows that name them. */
	if (!status)
		status = segment_sync(catalog->segment, err) ?:
			pack_sync(catalog->pack, err)	     ?:
							       db_run(catalog, err, "COMMIT");
	if (!sqlite3_get_autocommit(catalog->db))
		db_run(catalog, &ignored, "ROLLBACK");

	/* Outside a transaction, another program may replace the file. */
	segment_close(catalog->segment);
	catalog->segment = NULL;
	pack_close(catalog->pack);
	catalog->pack = NULL;
	if (catalog->reading)
		catalog_lock(catalog, LOCK_FEATURES, F_UNLCK, true, &ignored);
	catalog->reading = false;
	return status;
}

static int64_t folder_bytes(char *folder)
{
	FTS *tree = fts_open((char *[]){ folder, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR,
			     NULL);
	const FTSENT *entry;
	int64_t bytes = 0;

	if (!tree)
		return 0;
	/* SQLite's shared-memory file is there only because we are looking. */
	while ((entry = fts_read(tree)))
		if (entry->fts_info == FTS_F &&
		    strcmp(entry->fts_name, CATALOG_DATABASE "-shm") != 0)
			bytes += entry->fts_statp->st_size;
	fts_close(tree);
	return bytes;
}

int catalog_count(struct catalog *catalog, struct catalog_counts *counts, struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	ret = db_first(
		catalog, &row, err,
		"SELECT count(*) FILTER (WHERE good), count(DISTINCT content) FILTER (WHERE good),"
		" count(*) FILTER (WHERE NOT good AND NOT deleted),"
		" count(path) FILTER (WHERE deleted), (SELECT count(*) FROM taught t WHERE " TAUGHT_AWAKE
		"),"
		" (SELECT value FROM counters WHERE name = 'sequence') "
		"FROM (SELECT *, NOT deleted AND content IS NOT NULL AND c.error IS NULL AS good"
		" FROM photos LEFT JOIN contents c ON c.id = content)");
	if (ret < 0)
		return ret;
	*counts = (struct catalog_counts){
		.photos = sqlite3_column_int64(row, 0),
		.distinct = sqlite3_column_int64(row, 1),
		.failed = sqlite3_column_int64(row, 2),
		.deleted = sqlite3_column_int64(row, 3),
		.taught = sqlite3_column_int64(row, 4),
		.sequence = sqlite3_column_int64(row, 5),
		.bytes = catalog_exists(catalog) ? folder_bytes(catalog->folder) : 0,
	};
	db_stop(row);
	return 0;
}
