// SPDX-License-Identifier: MIT
/* A damaged database is never written. A new one is built beside it, and then takes its name. */
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/maintenance/maintenance.h"
#include "catalog/maintenance/check.h"
#include "catalog/connection.h"
#include "catalog/db.h"
#include "catalog/maintenance/reconcile.h"
#include "catalog/maintenance/salvage.h"
#include "catalog/schema.h"

static int lock_alone(struct catalog *catalog, struct error *err)
{
	char holder[LOCK_HOLDER_SIZE];
	int ret;

	ret = catalog_open_lock_file(catalog, CATALOG_CREATE, err);
	if (ret)
		return ret;
	ret = catalog_lock(catalog, LOCK_SETUP, F_WRLCK, true, err);
	if (ret)
		return ret;
	ret = catalog_lock(catalog, LOCK_FORMAT, F_WRLCK, false, err);
	if (ret != -EAGAIN)
		return ret;
	catalog_describe_holder(holder, catalog, LOCK_FORMAT);
	return error_set(err, -EBUSY,
			 "the catalog in %s must be rebuilt, but %s has it open: stop that first",
			 catalog->folder, holder);
}

static int copy_rows(struct catalog *rebuilt, const struct btree_file *file, struct error *err)
{
	int64_t rows;
	int ret;

	ret = db_script(rebuilt, "DELETE FROM counters", err);
	if (ret)
		return ret;
	rows = salvage_rows(rebuilt, file, err);
	if (!rows)
		return error_set(err, -EUCLEAN,
				 "nothing in %s/" CATALOG_DATABASE
				 " can be read: restore it from a backup",
				 rebuilt->folder);
	return (int)MIN(rows, 0);
}

/* The rows go into tables of their own format, and are migrated from there. */
static int fill_database(struct catalog *rebuilt, const struct btree_file *file,
			 const struct repair_visitor *visitor, struct error *err)
{
	int format = file->has_header ? (int)file->format : CATALOG_VERSION;
	int ret;

	ret = schema_migrate(rebuilt, 0, format, err);
	if (ret)
		return ret;
	ret = catalog_begin_unnumbered(rebuilt, err);
	if (!ret)
		ret = copy_rows(rebuilt, file, err);
	ret = catalog_end(rebuilt, ret, err);
	if (ret)
		return ret;
	ret = schema_migrate(rebuilt, format, CATALOG_VERSION, err);
	if (ret)
		return ret;
	ret = catalog_begin_unnumbered(rebuilt, err);
	if (!ret)
		ret = reconcile_rows(rebuilt, visitor, err);
	ret = catalog_end(rebuilt, ret, err);
	if (ret)
		return ret;
	ret = check_whole_database(rebuilt, err);
	if (ret)
		return ret;
	return connection_finish(rebuilt, err);
}

/* With the owner and the permissions of the file @original. */
static int build_database(struct catalog *catalog, const char *path, int original, size_t size,
			  const struct repair_visitor *visitor, struct error *err)
{
	struct btree_file file;
	struct stat info;
	int ret, fd;

	btree_file_init(&file, original, size);
	if (file.has_header) {
		ret = schema_check_header(catalog, file.application, file.format, err);
		if (ret)
			return ret;
	}
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_errno(err, "cannot write %s", path);
	file_inherit_owner(path);
	if (!fstat(original, &info))
		fchmod(fd, info.st_mode & 0666);
	ret = connection_open_unfinished(catalog, path, err);
	if (!ret)
		ret = fill_database(catalog, &file, visitor, err);
	connection_close(catalog);
	if (!ret && fsync(fd))
		ret = error_errno(err, "cannot write %s", path);
	close(fd);
	return ret;
}

/* @err comes with the damage that was found. */
static int rebuild_database(struct catalog *catalog, const struct repair_visitor *visitor,
			    struct error *err)
{
	const char *database = catalog->database;
	char rebuilt[PATH_MAX], damaged[PATH_MAX];
	struct error ignored;
	struct stat info;
	int ret, original;
	size_t size;

	if (path_format(rebuilt, err, "%s/" REBUILT_DATABASE, catalog->folder) ||
	    path_format(damaged, err, "%s/" DAMAGED_DATABASE, catalog->folder))
		return -ENAMETOOLONG;
	if (stat(database, &info) || !info.st_size)
		return -EUCLEAN;
	ret = lock_alone(catalog, err);
	if (ret)
		return ret;
	ret = connection_absorb_log(catalog, err);
	if (ret)
		return ret;
	ret = connection_remove_database(rebuilt, err);
	if (ret)
		return ret;

	original = file_open_regular(database, &size, err);
	if (original < 0)
		return original;
	ret = build_database(catalog, rebuilt, original, size, visitor, err);
	close(original);
	if (ret)
		goto remove;
	unlink(damaged);
	if (link(database, damaged))
		ret = error_errno(err, "cannot keep the damaged database as %s", damaged);
	else if (rename(rebuilt, database))
		ret = error_errno(err, "cannot write %s", database);
	else
		ret = file_sync_folder(catalog->folder, err);
remove:
	connection_remove_database(rebuilt, &ignored);
	return ret;
}

static int look_for_damage(const char *folder, struct error *err)
{
	struct catalog *catalog;
	int ret;

	ret = catalog_open(&catalog, folder, CATALOG_PEEK, err);
	if (ret)
		return ret;
	if (catalog_exists(catalog))
		ret = check_whole_database(catalog, err);
	else
		ret = error_set(err, -ENOENT, "there is no catalog in %s to repair",
				catalog->folder);
	catalog_close(catalog);
	return ret;
}

int catalog_repair_database(const char *folder, const struct repair_visitor *visitor,
			    struct error *err)
{
	struct catalog *catalog;
	int ret;

	ret = look_for_damage(folder, err);
	if (ret != -EUCLEAN)
		return ret;
	ret = catalog_allocate(&catalog, folder, err);
	if (!ret)
		ret = rebuild_database(catalog, visitor, err);
	catalog_close(catalog);
	return ret ?: 1;
}
