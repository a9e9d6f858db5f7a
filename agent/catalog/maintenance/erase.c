// SPDX-License-Identifier: MIT
#include "catalog/maintenance/erase.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/activation_caches.h"
#include "catalog/copies.h"
#include "catalog/db.h"
#include "catalog/predictions.h"

/* How much of a backbone's features one transaction moves. */
#define MOVE_BYTES (16 * MIB)

int scrub_contents(struct catalog *catalog, const int64_t *contents, size_t count,
		   struct error *err)
{
	size_t head_count;
	int64_t *heads;
	int ret;

	ret = db_numbers(
		catalog, &heads, &head_count, err,
		"SELECT id FROM heads h WHERE EXISTS (SELECT 1 FROM predictions WHERE head = h.id)");
	for (size_t i = 0; !ret && i < head_count; i++)
		ret = predictions_erase(catalog, heads[i], contents, count, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = db_run(catalog, err, "DELETE FROM contents WHERE id = ?",
			     DB_INT(contents[i]));
	free(heads);
	return ret;
}

/* Records on their way from the end of a backbone's slots to free slots nearer the start. */
struct move {
	struct catalog *catalog;
	const struct backbone *backbone;
	int64_t *contents;
	size_t count;
	half *features;
	int64_t next_free; /* no slot before this one is free */
};

/* A damaged record is not worth moving: its row goes, and it is computed again. */
static int lift_record(struct move *move, size_t i, struct error *err)
{
	size_t width = move->backbone->feature_count;
	struct segment *segment;
	const half *features;
	int64_t slot;
	int ret;

	ret = db_number(move->catalog, &slot, err,
			"DELETE FROM features WHERE content = ? AND backbone = ? RETURNING slot",
			DB_INT(move->contents[i]), DB_INT(move->backbone->id));
	if (!ret)
		ret = features_segment(move->catalog, &segment, move->backbone, slot, false, err) ?:
			segment_read(segment, slot % SEGMENT_SLOTS, move->contents[i], &features,
				     err);
	if (!ret)
		memcpy(move->features + i * width, features, width * sizeof(half));
	else
		move->contents[i] = 0;
	return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
}

static int drop_record(struct move *move, size_t i, struct error *err)
{
	struct segment *segment;
	int64_t slot = 0;
	int ret;

	for (bool placed = false; !placed; placed = sqlite3_changes(move->catalog->db)) {
		slot = move->next_free++;
		ret = db_run(move->catalog, err, "INSERT OR IGNORE INTO features VALUES (?, ?, ?)",
			     DB_INT(move->contents[i]), DB_INT(move->backbone->id), DB_INT(slot));
		if (ret)
			return ret;
	}
	return features_segment(move->catalog, &segment, move->backbone, slot, true, err) ?:
		segment_write(segment, slot % SEGMENT_SLOTS, move->contents[i],
			      move->features + i * move->backbone->feature_count, err);
}

/*
 * With N records in all, those past slot N go into free slots before it. Only slots that were
 * free before this transaction are overwritten, so a crash leaves every record where it was.
 */
static int move_some(struct move *move, size_t batch, struct error *err)
{
	struct catalog *catalog = move->catalog;
	int ret;

	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = db_numbers(
			catalog, &move->contents, &move->count, err,
			"SELECT content FROM features WHERE backbone = ?1 AND"
			" slot >= (SELECT count(*) FROM features WHERE backbone = ?1) ORDER BY slot LIMIT ?2",
			DB_INT(move->backbone->id), DB_INT(batch));
	for (size_t i = 0; !ret && i < move->count; i++)
		ret = lift_record(move, i, err);
	for (size_t i = 0; !ret && i < move->count; i++)
		ret = move->contents[i] ? drop_record(move, i, err) : 0;
	if (!ret && !move->count)
		ret = db_run(
			catalog, err,
			"UPDATE backbones SET slots = (SELECT count(*) FROM features WHERE backbone = ?1) WHERE id = ?1",
			DB_INT(move->backbone->id));
	free(move->contents);
	move->contents = NULL;
	return catalog_end(catalog, ret, err);
}

static int compact(struct catalog *catalog, const struct backbone *backbone, struct error *err)
{
	size_t size = MAX(backbone->feature_count, 1) * sizeof(half),
	       batch = DIV_ROUND_UP(MOVE_BYTES, size);
	struct move move = { .catalog = catalog,
			     .backbone = backbone,
			     .features = malloc(batch * size) };
	int ret = move.features ? 0 : error_memory(err);

	for (bool more = true; !ret && more; more = move.count)
		ret = move_some(&move, batch, err);
	free(move.features);
	return ret;
}

static int trim_file(int folder, const char *name, int64_t size)
{
	int fd, ret = 0;

	if (!size)
		return unlinkat(folder, name, 0) ? negative_errno() : 0;
	fd = openat(folder, name, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return negative_errno();
	if (lseek(fd, 0, SEEK_END) > size && (ftruncate(fd, size) || fsync(fd)))
		ret = negative_errno();
	close(fd);
	return ret;
}

int scrub_folder(struct catalog *catalog, const char *name, scrub_sizer *sizer, void *context,
		 struct error *err)
{
	const struct dirent *entry;
	char path[PATH_MAX];
	DIR *folder;
	int ret;

	ret = path_format(path, err, "%s/%s", catalog->folder, name);
	if (ret)
		return ret;
	folder = opendir(path);
	if (!folder)
		return errno == ENOENT ? 0 : error_errno(err, "%s", path);
	while (!ret && (entry = readdir(folder))) {
		int64_t size = 0;

		ret = sizer(catalog, entry->d_name, &size, context, err);
		if (ret <= 0)
			continue;
		ret = trim_file(dirfd(folder), entry->d_name, size);
		if (ret)
			error_format_code(err, ret, "cannot shorten %s/%s", path, entry->d_name);
	}
	closedir(folder);
	return ret ?: file_sync_folder(path, err);
}

struct roll {
	struct backbone *backbones;
	size_t count;
};

static int size_segment(struct catalog *catalog, const char *name, int64_t *size, void *context,
			struct error *err)
{
	const struct roll *roll = context;
	int64_t id, number;

	if (!segment_parse_name(name, &id, &number))
		return 0;
	for (size_t i = 0; i < roll->count; i++) {
		const struct backbone *backbone = &roll->backbones[i];
		int64_t slots = MIN(backbone->slots - number * SEGMENT_SLOTS, SEGMENT_SLOTS);

		if (backbone->id == id && slots > 0)
			*size = segment_size(backbone, slots);
	}
	return 1;
}

static int trim_segments(struct catalog *catalog, struct error *err)
{
	struct roll roll = { 0 };
	int ret = catalog_begin_write(catalog, err)			   ?:
		backbones_list(catalog, &roll.backbones, &roll.count, err) ?:
		scrub_folder(catalog, FEATURES_FOLDER, size_segment, &roll, err);

	free(roll.backbones);
	return catalog_end(catalog, ret, err);
}

static int scrub_features(struct catalog *catalog, struct error *err)
{
	struct backbone *backbones;
	size_t count;
	int ret = backbones_list(catalog, &backbones, &count, err);

	for (size_t i = 0; !ret && i < count; i++)
		ret = compact(catalog, &backbones[i], err);
	free(backbones);
	return ret ?: trim_segments(catalog, err);
}

static int run_alone(struct catalog *catalog, int (*scrub)(struct catalog *, struct error *),
		     struct error *err)
{
	int ret;

	ret = catalog_lock(catalog, LOCK_FEATURES, F_WRLCK, true, err);
	if (ret)
		return ret;
	ret = scrub(catalog, err);
	catalog_unlock(catalog, LOCK_FEATURES);
	return ret;
}

int scrub_copies(struct catalog *catalog, struct error *err)
{
	return run_alone(catalog, copies_scrub, err);
}

int scrub_files(struct catalog *catalog, struct error *err)
{
	return checkpoints_remove(catalog, NULL, err)	?:
		run_alone(catalog, scrub_features, err) ?:
		scrub_copies(catalog, err)		?:
							  catalog_rewrite_database(catalog, err);
}
