// SPDX-License-Identifier: MIT
#include "catalog/maintenance/erase.h"

#include <fcntl.h>
#include <stdlib.h>

#include "catalog/activation_caches.h"
#include "catalog/copies.h"
#include "catalog/db.h"
#include "catalog/files/record_file.h"
#include "catalog/predictions.h"
#include "catalog/teaching/batches.h"

/* How much of a backbone's features one transaction moves. */
#define MOVE_BYTES (16 * MIB)

int erase_contents(struct catalog *catalog, const int64_t *contents, size_t count,
		   struct error *err)
{
	size_t head_count;
	int64_t *heads;
	int ret;

	ret = db_numbers(catalog, &heads, &head_count, err,
			 "SELECT id FROM heads h WHERE EXISTS"
			 " (SELECT 1 FROM predictions WHERE head = h.id)");
	for (size_t i = 0; !ret && i < head_count; i++)
		ret = predictions_erase(catalog, heads[i], contents, count, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = db_run(catalog, err, "DELETE FROM contents WHERE id = ?",
			     DB_INT(contents[i]));
	free(heads);
	if (ret)
		return ret;
	return batches_drop_empty(catalog, err);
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
static int take_record(struct move *move, size_t i, struct error *err)
{
	size_t width = move->backbone->feature_count;
	const half *features;
	int64_t slot;
	int ret;

	ret = db_number(move->catalog, &slot, err,
			"DELETE FROM features WHERE content = ? AND backbone = ? RETURNING slot",
			DB_INT(move->contents[i]), DB_INT(move->backbone->id));
	if (!ret)
		ret = features_read_slot(move->catalog, move->backbone, slot, move->contents[i],
					 &features, err);
	if (!ret)
		memcpy(move->features + i * width, features, width * sizeof(half));
	else
		move->contents[i] = 0;
	return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
}

static int place_record(struct move *move, size_t i, struct error *err)
{
	int64_t slot = 0;
	int ret;

	for (bool placed = false; !placed; placed = sqlite3_changes(move->catalog->db)) {
		slot = move->next_free++;
		ret = db_run(move->catalog, err, "INSERT OR IGNORE INTO features VALUES (?, ?, ?)",
			     DB_INT(move->contents[i]), DB_INT(move->backbone->id), DB_INT(slot));
		if (ret)
			return ret;
	}
	return features_write_slot(move->catalog, move->backbone, slot, move->contents[i],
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
		ret = db_numbers(catalog, &move->contents, &move->count, err,
				 "SELECT content FROM features WHERE backbone = ?1 AND slot >="
				 " (SELECT count(*) FROM features WHERE backbone = ?1)"
				 " ORDER BY slot LIMIT ?2",
				 DB_INT(move->backbone->id), DB_INT(batch));
	for (size_t i = 0; !ret && i < move->count; i++)
		ret = take_record(move, i, err);
	for (size_t i = 0; !ret && i < move->count; i++)
		ret = move->contents[i] ? place_record(move, i, err) : 0;
	if (!ret && !move->count)
		ret = db_run(catalog, err,
			     "UPDATE backbones SET slots ="
			     " (SELECT count(*) FROM features WHERE backbone = ?1) WHERE id = ?1",
			     DB_INT(move->backbone->id));
	free(move->contents);
	move->contents = NULL;
	return catalog_end(catalog, ret, err);
}

static int close_gaps(struct catalog *catalog, const struct backbone *backbone, struct error *err)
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

int erase_unused_slots(struct catalog *catalog, struct error *err)
{
	struct backbone *backbones;
	char folder[PATH_MAX];
	size_t count;
	int ret;

	ret = catalog_subfolder(catalog, folder, FEATURES_FOLDER, false, err);
	if (ret)
		return ret;
	ret = catalog_lock(catalog, LOCK_FEATURES, F_WRLCK, true, err);
	if (ret)
		return ret;
	ret = backbones_list(catalog, &backbones, &count, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = close_gaps(catalog, &backbones[i], err);
	free(backbones);
	if (ret)
		goto unlock;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = record_files_trim(folder, features_committed_size, catalog, err);
	ret = catalog_end(catalog, ret, err);
unlock:
	catalog_unlock(catalog, LOCK_FEATURES);
	return ret;
}

int erase_traces(struct catalog *catalog, struct error *err)
{
	int ret;

	ret = checkpoints_remove(catalog, NULL, err);
	if (ret)
		return ret;
	ret = erase_unused_slots(catalog, err);
	if (ret)
		return ret;
	ret = copies_repack(catalog, true, err);
	if (ret)
		return ret;
	return catalog_rewrite_database(catalog, err);
}
