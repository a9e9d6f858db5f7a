// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <fts.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/connection.h"
#include "catalog/copies.h"
#include "catalog/cursors.h"
#include "catalog/db.h"
#include "catalog/features.h"
#include "catalog/files/copy_pack.h"
#include "catalog/files/record_file.h"
#include "catalog/maintenance/check.h"
#include "catalog/maintenance/maintenance.h"

/* For its owner alone, whatever the folder that it goes to allows. */
#define FILE_MODE 0600
#define FOLDER_MODE 0700

static bool is_leftover(const FTSENT *entry)
{
	int64_t backbone, number;

	if (entry->fts_level == 2)
		return segment_parse_name(entry->fts_name, &backbone, &number) ||
			pack_parse_name(entry->fts_name, &number);
	return !strcmp(entry->fts_name, UNFINISHED_BACKUP) ||
		!strcmp(entry->fts_name, UNFINISHED_BACKUP "-wal") ||
		!strcmp(entry->fts_name, UNFINISHED_BACKUP "-journal") ||
		!strcmp(entry->fts_name, FEATURES_FOLDER) ||
		!strcmp(entry->fts_name, COPIES_FOLDER);
}

/* Refuse a folder that holds anything but the remains of an unfinished backup, and remove those. */
static int clear_folder(char *folder, bool unfinished, struct error *err)
{
	FTS *tree = fts_open((char *[]){ folder, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR,
			     NULL);
	FTSENT *entry;
	int ret = 0;

	if (!tree)
		return error_errno(err, "%s", folder);
	while (!ret && (entry = fts_read(tree))) {
		if (!entry->fts_level)
			continue;
		if (!strcmp(entry->fts_name, "lost+found"))
			fts_set(tree, entry, FTS_SKIP);
		else if (!unfinished || !is_leftover(entry))
			ret = error_set(err, -ENOTEMPTY, "%s is not empty: back up to a new folder",
					folder);
		else if (entry->fts_info != FTS_D &&
			 strcmp(entry->fts_name, UNFINISHED_BACKUP) != 0 && remove(entry->fts_path))
			ret = error_errno(err, "%s", entry->fts_path);
	}
	fts_close(tree);
	return ret;
}

/* Dropped from the page cache too, so that it is the disk's copy that gets verified. */
static int flush_to_disk(int fd)
{
	if (fsync(fd))
		return negative_errno();
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	return 0;
}

/* Only the @committed bytes, which the snapshot names. A file that is short is copied as it is. */
static int copy_file(const char *to_folder, const char *from_folder, const char *name,
		     size_t committed, struct error *err)
{
	char to_path[PATH_MAX], from_path[PATH_MAX], chunk[64 * KIB];
	int from, to, ret;
	size_t size = 0;

	ret = path_format(to_path, err, "%s/%s", to_folder, name);
	if (ret)
		return ret;
	ret = path_format(from_path, err, "%s/%s", from_folder, name);
	if (ret)
		return ret;
	from = file_open_regular(from_path, &size, err);
	if (from < 0)
		return from;
	size = MIN(size, committed);
	to = open(to_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);
	if (to < 0)
		ret = negative_errno();
	for (size_t at = 0; !ret && at < size; at += sizeof(chunk)) {
		size_t length = MIN(sizeof(chunk), size - at);

		ret = file_read_at(from, chunk, length, (off_t)at);
		if (!ret)
			ret = file_write_at(to, chunk, length, (off_t)at);
	}
	if (!ret)
		ret = flush_to_disk(to);
	if (to >= 0)
		close(to);
	close(from);
	return ret ? error_code(err, ret, "cannot copy %s to %s", from_path, to_path) : 0;
}

static int copy_subfolder(struct catalog *catalog, const char *folder, const char *name,
			  record_file_sizer *sizer, struct error *err)
{
	char to[PATH_MAX], from[PATH_MAX];
	struct word_list files = { 0 };
	int64_t size;
	int ret;

	ret = path_format(to, err, "%s/%s", folder, name);
	if (ret)
		return ret;
	ret = catalog_subfolder(catalog, from, name, false, err);
	if (ret)
		return ret;
	ret = file_list_folder(&files, from, "*", err);
	if (ret || !files.count)
		goto release;
	ret = file_make_folders(to, FOLDER_MODE, err);
	for (size_t i = 0; ret >= 0 && i < files.count; i++) {
		ret = sizer(catalog, files.words[i], &size, err);
		if (ret > 0 && size)
			ret = copy_file(to, from, files.words[i], size, err);
	}
	if (ret >= 0)
		ret = file_sync_folder(to, err);
release:
	word_list_release(&files);
	return ret;
}

static int copy_database(struct catalog *catalog, const char *folder, const char *path,
			 struct error *err)
{
	struct catalog *copy;
	int ret;

	ret = catalog_allocate(&copy, folder, err);
	if (ret)
		goto close;
	ret = connection_open_unfinished(copy, path, err);
	if (ret)
		goto close;
	ret = connection_copy(copy, catalog, err);
	if (ret)
		goto close;
	ret = catalog_begin_unnumbered(copy, err);
	if (!ret)
		ret = cursor_mark_copy(copy, err);
	ret = catalog_end(copy, ret, err);
	if (ret)
		goto close;
	ret = connection_finish(copy, err);
close:
	catalog_close(copy);
	return ret;
}

static int copy_snapshot(struct catalog *catalog, const char *folder, const char *unfinished,
			 struct error *err)
{
	int ret = catalog_begin_read(catalog, err);

	if (!ret)
		ret = copy_subfolder(catalog, folder, FEATURES_FOLDER, features_committed_size,
				     err);
	if (!ret)
		ret = copy_subfolder(catalog, folder, COPIES_FOLDER, copies_committed_size, err);
	if (!ret)
		ret = copy_database(catalog, folder, unfinished, err);
	return catalog_end(catalog, ret, err);
}

static int verify_copy(const char *folder, const char *unfinished, struct error *err)
{
	static const struct error remedy = { .message = "run 'ndpipe check' on the catalog" };
	struct check_report report;
	struct catalog *copy;
	int ret;

	ret = catalog_allocate(&copy, folder, err);
	if (ret)
		goto close;
	catalog_set_read_only(copy, &remedy);
	ret = connection_open_unshared(copy, unfinished, err);
	if (ret)
		goto close;
	ret = check_whole_database(copy, err);
	if (ret)
		goto close;
	ret = check_files(copy, &report, err);
close:
	catalog_close(copy);
	return ret;
}

/* Say whether the damage that the copy has is the catalog's own. */
static int explain_damage(struct catalog *catalog, const char *folder, struct error *err)
{
	int ret = check_whole_database(catalog, err);

	if (ret)
		return ret;
	return error_set(err, -EIO, "the catalog is sound, but its copy in %s came back damaged",
			 folder);
}

static int write_backup(struct catalog *catalog, char *folder, struct error *err)
{
	char unfinished[PATH_MAX], finished[PATH_MAX];
	int ret, fd;

	ret = path_format(unfinished, err, "%s/" UNFINISHED_BACKUP, folder);
	if (ret)
		return ret;
	ret = path_format(finished, err, "%s/" CATALOG_DATABASE, folder);
	if (ret)
		return ret;
	ret = clear_folder(folder, !access(unfinished, F_OK), err);
	if (ret)
		return ret;
	fd = open(unfinished, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, FILE_MODE);
	if (fd < 0)
		return error_errno(err, "cannot write %s", unfinished);
	/* An earlier try may have left it. A filesystem without permissions refuses this. */
	fchmod(fd, FILE_MODE);

	ret = copy_snapshot(catalog, folder, unfinished, err);
	if (!ret && flush_to_disk(fd))
		ret = error_errno(err, "cannot write %s", unfinished);
	close(fd);
	if (!ret)
		ret = verify_copy(folder, unfinished, err);
	if (ret == -EUCLEAN)
		ret = explain_damage(catalog, folder, err);
	if (ret)
		return error_wrap(err, ret, "no backup was made in %s", folder);
	if (rename(unfinished, finished))
		return error_errno(err, "cannot write %s", finished);
	return file_sync_folder(folder, err);
}

int catalog_backup(struct catalog *catalog, const char *given, struct error *err)
{
	char folder[PATH_MAX];
	int ret, fd;

	if (!catalog_exists(catalog))
		return error_set(err, -ENOENT, "there is no catalog in %s to back up",
				 catalog->folder);
	ret = path_absolute(folder, given, err);
	if (ret)
		return ret;
	if (path_within(folder, catalog->folder))
		return error_set(err, -EINVAL,
				 "%s is inside the catalog: back up to somewhere else", folder);
	ret = file_make_folders(folder, FOLDER_MODE, err);
	if (ret)
		return ret;
	fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return error_errno(err, "%s", folder);
	/* Without this lock, the files of a backup that is under way would pass for leftovers. */
	if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		ret = error_set(err, -EBUSY, "another backup to %s is under way", folder);
	else
		ret = write_backup(catalog, folder, err);
	close(fd);
	return ret;
}
