// SPDX-License-Identifier: MIT
#include "catalog/catalog.h"

#include <fcntl.h>
#include <fts.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "catalog/connection.h"
#include "catalog/cursors.h"
#include "catalog/db.h"
#include "catalog/files/copy_pack.h"
#include "catalog/schema.h"
#include "catalog/service.h"
#include "catalog/files/feature_segment.h"

int catalog_locate(char folder[PATH_MAX], const char *given, struct error *err)
{
	const char *chosen = given ?: getenv("NDPIPE_STATE");
	char base[PATH_MAX];
	int ret;

	if (chosen && *chosen)
		return path_format(folder, err, "%s", chosen);
	if (!access(SERVICE_STATE "/" CATALOG_DATABASE, F_OK))
		return path_format(folder, err, SERVICE_STATE);
	ret = path_from_environment(base, "XDG_STATE_HOME", ".local/state", err);
	if (ret)
		return ret;
	return path_format(folder, err, "%s/ndpipe", base);
}

int catalog_check_filesystem(const char *folder, struct error *err)
{
	char nearest[PATH_MAX];
	struct statfs disk;

	text_copy(nearest, folder);
	while (statfs(nearest, &disk))
		if (!path_to_parent(nearest))
			return error_errno(err, "%s", folder);
	switch ((uint32_t)disk.f_type) {
	case NFS_SUPER_MAGIC:
	case SMB_SUPER_MAGIC:
	case SMB2_SUPER_MAGIC:
	case CIFS_SUPER_MAGIC:
		return error_set(err, -EREMOTE,
				 "%s is on a network filesystem (NFS or SMB), where SQLite is "
				 "unsafe: choose a local disk with --state",
				 folder);
	default:
		return 0;
	}
}

/*
 * The permissions for a new database or lock in @folder. A folder that anybody may enter does not
 * guard what it holds. In any other the umask decides, so that it can be shared with its group.
 */
static mode_t permissions_within(const char *folder)
{
	struct stat info;

	return stat(folder, &info) || (info.st_mode & S_IXOTH) ? 0600 : 0660;
}

int catalog_subfolder(const struct catalog *catalog, char path[PATH_MAX], const char *name,
		      bool make, struct error *err)
{
	int ret, fd;

	ret = path_format(path, err, "%s/%s", catalog->folder, name);
	if (ret || !make || !access(path, F_OK))
		return ret;
	ret = file_make_folders(path, 0700, err);
	if (ret)
		return ret;
	fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return error_errno(err, "%s", path);
	file_copy_access(fd, catalog->database);
	close(fd);
	return 0;
}

int catalog_open_draft(const struct catalog *catalog, struct draft *draft, const char *path,
		       struct error *err)
{
	int ret = draft_open_private(draft, path, err);

	if (!ret && *draft->temporary)
		file_copy_access(fileno(draft->stream), catalog->database);
	return ret;
}

/*
 * Features are stored, and the lock is taken, only after the database is made. So with either of
 * them, a missing database is a lost one and not a new catalog.
 */
static int refuse_lost_database(struct catalog *catalog, struct error *err)
{
	int folder = open(catalog->folder, O_PATH | O_DIRECTORY | O_CLOEXEC), ret = 0;
	char holder[LOCK_HOLDER_SIZE];
	bool has_features, in_use, missing;
	struct stat info;

	if (folder < 0)
		return 0;
	has_features = !faccessat(folder, FEATURES_FOLDER, F_OK, 0);
	catalog->lock_fd = openat(folder, LOCK_FILE, O_RDONLY | O_CLOEXEC);
	in_use = catalog_lock_is_held(catalog, LOCK_FORMAT);
	missing = stat(catalog->database, &info);
	if (missing ? errno != ENOENT : info.st_size > 0)
		goto close;

	if (missing && in_use) {
		catalog_describe_holder(holder, catalog, LOCK_FORMAT);
		ret = error_set(
			err, -EUCLEAN,
			"%s is missing or empty, though %s has it open: stop that, and then "
			"restore the catalog from a backup, or remove its folder to start again",
			catalog->database, holder);
	} else if (!faccessat(folder, UNFINISHED_BACKUP, F_OK, 0)) {
		ret = error_set(err, -EUCLEAN, "%s holds a backup that was never finished",
				catalog->folder);
	} else if (has_features) {
		ret = error_set(err, -EUCLEAN,
				"%s is missing or empty: restore the catalog from a backup, or "
				"remove its folder to start again",
				catalog->database);
	}
close:
	if (catalog->lock_fd >= 0)
		close(catalog->lock_fd);
	catalog->lock_fd = -1;
	close(folder);
	return ret;
}

static int open_empty(struct catalog *catalog, struct error *err)
{
	int ret;

	ret = connection_open_file(catalog, ":memory:", SQLITE_OPEN_READWRITE, err);
	if (ret)
		return ret;
	ret = db_script(catalog, "PRAGMA foreign_keys = ON", err);
	if (ret)
		return ret;
	return schema_migrate(catalog, 0, CATALOG_VERSION, err);
}

static int make_database(const struct catalog *catalog, struct error *err)
{
	int ret;

	ret = catalog_check_filesystem(catalog->folder, err);
	if (ret)
		return ret;
	ret = file_make_folders(catalog->folder, 0700, err);
	if (ret)
		return ret;
	/* Not open(), since closing the file would drop the locks of a thread that has it open. */
	if (mknod(catalog->database, S_IFREG | permissions_within(catalog->folder), 0) &&
	    errno != EEXIST)
		return error_errno(err, "cannot open the catalog in %s for writing",
				   catalog->folder);
	file_inherit_owner(catalog->database);
	return 0;
}

int catalog_open_lock_file(struct catalog *catalog, enum catalog_mode mode, struct error *err)
{
	char path[PATH_MAX];
	bool is_new;
	int ret;

	ret = path_format(path, err, "%s/" LOCK_FILE, catalog->folder);
	if (ret)
		return ret;
	is_new = access(path, F_OK);
	catalog->lock_fd =
		open(path, O_RDWR | O_CREAT | O_CLOEXEC, permissions_within(catalog->folder));
	if (catalog->lock_fd >= 0) {
		if (is_new)
			file_inherit_owner(path);
		return 0;
	}
	ret = error_errno(err, "cannot open the catalog in %s for writing", catalog->folder);
	if (mode != CATALOG_PEEK)
		return ret;
	catalog_set_read_only(catalog, err);
	catalog->lock_fd = open(path, O_RDONLY | O_CLOEXEC);
	if (catalog->lock_fd < 0 && errno != ENOENT)
		return error_errno(err, "cannot open the catalog in %s", catalog->folder);
	return 0;
}

static int open_folder(struct catalog *catalog, enum catalog_mode mode, struct error *err)
{
	int ret;

	ret = refuse_lost_database(catalog, err);
	if (ret)
		return ret;
	if (access(catalog->database, F_OK)) {
		if (errno != ENOENT)
			return error_errno(err, "cannot open the catalog in %s", catalog->folder);
		if (mode == CATALOG_PEEK)
			return open_empty(catalog, err);
		ret = make_database(catalog, err);
		if (ret)
			return ret;
	}
	catalog->exists = true;

	ret = catalog_open_lock_file(catalog, mode, err);
	if (ret)
		return ret;
	return connection_open(catalog, mode, mode == CATALOG_CREATE, err);
}

bool catalog_locks_file(const struct catalog *catalog, const struct stat *info)
{
	for (size_t i = 0; i < ARRAY_SIZE(catalog->locked); i++)
		if (info->st_ino && info->st_ino == catalog->locked[i].st_ino &&
		    info->st_dev == catalog->locked[i].st_dev)
			return true;
	return false;
}

int catalog_allocate(struct catalog **catalog, const char *folder, struct error *err)
{
	int ret;

	*catalog = calloc(1, sizeof(**catalog));
	if (!*catalog)
		return error_memory(err);
	(*catalog)->lock_fd = -1;
	ret = path_absolute((*catalog)->folder, folder, err);
	if (ret)
		return ret;
	return path_format((*catalog)->database, err, "%s/" CATALOG_DATABASE, (*catalog)->folder);
}

int catalog_open(struct catalog **catalog, const char *folder, enum catalog_mode mode,
		 struct error *err)
{
	int ret = catalog_allocate(catalog, folder, err);

	if (!ret)
		ret = open_folder(*catalog, mode, err);
	if (ret) {
		catalog_close(*catalog);
		*catalog = NULL;
	}
	return ret;
}

void catalog_close(struct catalog *catalog)
{
	if (!catalog)
		return;
	connection_close(catalog);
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
	return catalog->exists;
}

void catalog_set_read_only(struct catalog *catalog, const struct error *cause)
{
	if (!catalog->read_only)
		catalog->read_only_cause = *cause;
	catalog->read_only = true;
}

int catalog_check_writable(struct catalog *catalog, struct error *err)
{
	if (catalog->upgrade_deferred && sqlite3_get_autocommit(catalog->db)) {
		catalog->upgrade_deferred = false;
		catalog->one_snapshot = false;
		connection_close(catalog);
		catalog_unlock(catalog, LOCK_FEATURES);
		if (connection_open(catalog, CATALOG_PEEK, true, err))
			catalog_set_read_only(catalog, err);
	}
	if (!catalog->read_only)
		return 0;
	*err = catalog->read_only_cause;
	return -EROFS;
}

int catalog_begin_unnumbered(struct catalog *catalog, struct error *err)
{
	catalog->sequence = 0;
	return catalog_lock_for_writing(catalog, db_script, "BEGIN IMMEDIATE", LOCK_WRITER, err);
}

int catalog_begin_write(struct catalog *catalog, struct error *err)
{
	int ret;

	ret = catalog_begin_unnumbered(catalog, err);
	if (ret)
		return ret;
	return cursor_take_sequence(catalog, err);
}

/* Deleted rows are zeroed, but older copies of them may linger in pages that were split. */
int catalog_rewrite_database(struct catalog *catalog, struct error *err)
{
	static const char *const repair_files[] = { DAMAGED_DATABASE, REBUILT_DATABASE };
	char path[PATH_MAX];
	int ret;

	ret = catalog_lock_for_writing(catalog, db_script, "VACUUM", LOCK_WRITER, err);
	catalog_unlock_writing(catalog);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(repair_files); i++) {
		ret = path_format(path, err, "%s/%s", catalog->folder, repair_files[i]);
		if (!ret)
			ret = connection_remove_database(path, err);
	}
	if (ret)
		return ret;
	return connection_checkpoint(catalog, err);
}

int catalog_start_epoch(struct catalog *catalog, struct error *err)
{
	return db_run(catalog, err, "UPDATE counters SET value = ? WHERE name = 'epoch'",
		      DB_INT(catalog->sequence));
}

int catalog_begin_read(struct catalog *catalog, struct error *err)
{
	int ret;

	catalog->reading = !catalog->one_snapshot;
	ret = catalog_lock(catalog, LOCK_FEATURES, F_RDLCK, true, err);
	if (ret)
		return ret;
	ret = db_run(catalog, err, "BEGIN");
	if (ret)
		return ret;
	/* A snapshot starts at its first read, not at BEGIN. */
	return db_run(catalog, err, "SELECT value FROM counters");
}

int catalog_end(struct catalog *catalog, int status, struct error *err)
{
	struct error ignored;

	/* Features and copies reach the disk before the rows that name them. */
	if (!status)
		status = segment_sync(catalog->segment, err);
	if (!status)
		status = pack_sync(catalog->pack, err);
	if (!status)
		status = db_run(catalog, err, "COMMIT");
	if (catalog->db && !sqlite3_get_autocommit(catalog->db))
		db_run(catalog, &ignored, "ROLLBACK");
	catalog->has_committed |= !status && catalog->writing && catalog->sequence;
	catalog_unlock_writing(catalog);

	/* Outside a transaction, another program may replace the file. */
	segment_close(catalog->segment);
	catalog->segment = NULL;
	pack_close(catalog->pack);
	catalog->pack = NULL;
	if (catalog->reading)
		catalog_unlock(catalog, LOCK_FEATURES);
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
	int ret;

	counts->bytes = catalog_exists(catalog) ? folder_bytes(catalog->folder) : 0;
	ret = db_get(catalog,
		     DB_INTO(&counts->photos, &counts->distinct, &counts->failed, &counts->deleted,
			     &counts->taught, &counts->sequence),
		     db_read_numbers, err,
		     "SELECT count(*) FILTER (WHERE good),"
		     " count(DISTINCT content) FILTER (WHERE good), count(*) FILTER (WHERE NOT good"
		     " AND NOT deleted), count(path) FILTER (WHERE deleted),"
		     " (SELECT count(*) FROM taught t WHERE " TAUGHT_HAS_PATH "),"
		     " (SELECT value FROM counters WHERE name = 'sequence') FROM"
		     " (SELECT *, NOT deleted AND content IS NOT NULL AND c.error IS NULL AS good"
		     " FROM photos LEFT JOIN contents c ON c.id = content)");
	return MIN(ret, 0);
}
