// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <fts.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/care.h"
#include "catalog/db.h"
#include "catalog/pack.h"
#include "catalog/segment.h"

static bool is_leftover(const FTSENT *entry)
{
	int64_t backbone, number;

	if (entry->fts_level == 2)
		return segment_parse_name(entry->fts_name, &backbone, &number) ||
			pack_parse_name(entry->fts_name, &number);
	return !strcmp(entry->fts_name, UNFINISHED_BACKUP) ||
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
		else if (entry->fts_level == 2 && unlink(entry->fts_path))
			ret = error_errno(err, "%s", entry->fts_path);
	}
	fts_close(tree);
	return ret;
}

static int copy_bytes(int to, int from, off_t size)
{
	char chunk[64 * KIB];
	int ret = 0;

	for (off_t at = 0; !ret && at < size; at += sizeof(chunk)) {
		size_t length = MIN(sizeof(chunk), (size_t)(size - at));

		ret = file_read_at(from, chunk, length, at) ?: file_write_at(to, chunk, length, at);
	}
	return ret || !fsync(to) ? ret : negative_errno();
}

/* Only the @known bytes, that the snapshot names. A file that is missing or short is copied as it is. */
static int copy_file(const char *to_path, const char *from_path, int64_t known, struct error *err)
{
	size_t size = 0;
	int from = file_open_regular(from_path, &size, err), to, ret;

	if (from < 0)
		return from == -ENOENT ? 0 : from;
	to = open(to_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	ret = to < 0 ? negative_errno() : copy_bytes(to, from, MIN((off_t)size, known));
	if (to >= 0)
		close(to);
	close(from);
	return ret ? error_code(err, ret, "cannot copy %s to %s", from_path, to_path) : 0;
}

static int copy_segment(const char *to_folder, const char *from_folder,
			const struct backbone *backbone, int64_t number, struct error *err)
{
	int64_t slots = MIN(backbone->slots - number * SEGMENT_SLOTS, SEGMENT_SLOTS);
	char to[PATH_MAX], from[PATH_MAX];

	return segment_path(to, to_folder, backbone->id, number, err)	   ?:
		segment_path(from, from_folder, backbone->id, number, err) ?:
		copy_file(to, from, segment_size(backbone, slots), err);
}

static int copy_packs(struct catalog *catalog, const char *folder, struct error *err)
{
	char to_folder[PATH_MAX], from_folder[PATH_MAX], to[PATH_MAX], from[PATH_MAX];
	int64_t *packs = NULL, size = 0;
	size_t count = 0;
	int ret = path_format(to_folder, err, "%s/" COPIES_FOLDER, folder)	    ?:
		path_format(from_folder, err, "%s/" COPIES_FOLDER, catalog->folder) ?:
		db_numbers(catalog, &packs, &count, err, "SELECT id FROM packs");

	if (!ret && count)
		ret = file_make_folders(to_folder, 0777, err);
	for (size_t i = 0; !ret && i < count; i++) {
		ret = pack_path(to, to_folder, packs[i], err)	    ?:
			pack_path(from, from_folder, packs[i], err) ?:
			db_number(catalog, &size, err, "SELECT size FROM packs WHERE id = ?",
				  DB_INT(packs[i]));
		ret = ret ?: copy_file(to, from, size, err);
	}
	free(packs);
	return ret || !count ? ret : file_sync_folder(to_folder, err);
}

static int copy_features(struct catalog *catalog, const char *folder, struct error *err)
{
	struct backbone *backbones = NULL;
	char to[PATH_MAX], from[PATH_MAX];
	size_t count = 0;
	int ret;

	ret = path_format(to, err, "%s/" FEATURES_FOLDER, folder)	       ?:
		path_format(from, err, "%s/" FEATURES_FOLDER, catalog->folder) ?:
		file_make_folders(to, 0777, err)			       ?:
		backbones_list(catalog, &backbones, &count, err);
	for (size_t i = 0; !ret && i < count; i++)
		for (int64_t number = 0; !ret && number * SEGMENT_SLOTS < backbones[i].slots;
		     number++)
			ret = copy_segment(to, from, &backbones[i], number, err);
	free(backbones);
	return ret ?: file_sync_folder(to, err);
}

static int copy_database(struct catalog *catalog, const char *folder, const char *path,
			 struct error *err)
{
	sqlite3_backup *backup = NULL;
	sqlite3 *copy;
	int ret = 0;

	/* The copy has no journal, since it counts for nothing until it is renamed. */
	if (!sqlite3_open(path, &copy) &&
	    !sqlite3_exec(copy, "PRAGMA journal_mode = OFF", NULL, NULL, NULL))
		backup = sqlite3_backup_init(copy, "main", catalog->db, "main");
	if (backup) {
		int result = sqlite3_backup_step(backup, -1);

		if (sqlite3_backup_finish(backup) || result != SQLITE_DONE)
			backup = NULL;
	}
	if (!backup)
		ret = db_failure(copy, folder, err);
	sqlite3_close(copy);
	return ret;
}

static int copy_snapshot(struct catalog *catalog, const char *folder, const char *unfinished,
			 struct error *err)
{
	int ret, fd = open(unfinished, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

	if (fd < 0)
		return error_errno(err, "cannot write %s", unfinished);
	ret = catalog_begin_read(catalog, err) ?: copy_features(catalog, folder, err);
	ret = ret				 ?:
		copy_packs(catalog, folder, err) ?:
						   copy_database(catalog, folder, unfinished, err);
	if (!ret && fsync(fd))
		ret = error_errno(err, "cannot write %s", unfinished);
	close(fd);
	return catalog_end(catalog, ret, err);
}

int catalog_backup(struct catalog *catalog, const char *given, struct error *err)
{
	char folder[PATH_MAX], unfinished[PATH_MAX], finished[PATH_MAX];
	int ret;

	if (!catalog_exists(catalog))
		return error_set(err, -ENOENT, "there is no catalog in %s to back up",
				 catalog->folder);
	ret = path_absolute(folder, given, err);
	if (!ret && path_within(folder, catalog->folder))
		return error_set(err, -EINVAL,
				 "%s is inside the catalog: back up to somewhere else", folder);
	if (!ret)
		ret = path_format(unfinished, err, "%s/" UNFINISHED_BACKUP, folder) ?:
			path_format(finished, err, "%s/" CATALOG_DATABASE, folder)  ?:
			file_make_folders(folder, 0700, err)			    ?:
			clear_folder(folder, !access(unfinished, F_OK), err)	    ?:
			copy_snapshot(catalog, folder, unfinished, err);
	if (!ret && rename(unfinished, finished))
		ret = error_errno(err, "cannot write %s", finished);
	return ret ?: file_sync_folder(folder, err);
}
