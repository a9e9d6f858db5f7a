// SPDX-License-Identifier: MIT
#include "catalog/features.h"

#include "catalog/db.h"
#include "kernels/cpu/vector.h"

int features_segment(struct catalog *catalog, struct segment **segment,
		     const struct backbone *backbone, int64_t slot, bool writable,
		     struct error *err)
{
	struct segment_id id = {
		.backbone = backbone->id,
		.number = slot / SEGMENT_SLOTS,
		.key = backbone->key,
		.feature_count = backbone->feature_count,
	};
	char folder[PATH_MAX];
	int ret = 0;

	if (!segment_serves(catalog->segment, id.backbone, id.number, writable)) {
		ret = segment_sync(catalog->segment, err);
		segment_close(catalog->segment);
		catalog->segment = NULL;
		if (!ret)
			ret = catalog_subfolder(catalog, folder, FEATURES_FOLDER, writable, err);
		if (!ret)
			ret = segment_open(&catalog->segment, folder, &id, writable, err);
	}
	*segment = catalog->segment;
	return ret;
}

int features_read_slot(struct catalog *catalog, const struct backbone *backbone, int64_t slot,
		       int64_t content, const half **features, struct error *err)
{
	struct segment *segment;
	int ret = features_segment(catalog, &segment, backbone, slot, false, err);

	if (ret)
		return ret;
	return segment_read(segment, slot % SEGMENT_SLOTS, content, features, err);
}

int features_write_slot(struct catalog *catalog, const struct backbone *backbone, int64_t slot,
			int64_t content, const half *features, struct error *err)
{
	struct segment *segment;
	int ret = features_segment(catalog, &segment, backbone, slot, true, err);

	if (ret)
		return ret;
	return segment_write(segment, slot % SEGMENT_SLOTS, content, features, err);
}

int features_committed_size(void *catalog, const char *name, int64_t *size, struct error *err)
{
	int64_t backbone, number;
	sqlite3_stmt *row;
	int ret;

	*size = 0;
	if (!segment_parse_name(name, &backbone, &number))
		return 0;
	ret = db_first(catalog, &row, err,
		       "SELECT feature_count, min(slots - ?2, ?3) FROM backbones"
		       " WHERE id = ?1 AND slots > ?2",
		       DB_INT(backbone), DB_INT(number * SEGMENT_SLOTS), DB_INT(SEGMENT_SLOTS));
	if (ret < 0)
		return ret;
	if (ret)
		*size = segment_size((uint32_t)sqlite3_column_int(row, 0),
				     sqlite3_column_int64(row, 1));
	db_stop(row);
	return 1;
}

/* Returns 1 or 0. */
static int find_slot(struct catalog *catalog, int64_t backbone, int64_t content, int64_t *slot,
		     struct error *err)
{
	int ret = db_number(catalog, slot, err,
			    "SELECT slot + 1 FROM features WHERE content = ? AND backbone = ?",
			    DB_INT(content), DB_INT(backbone));

	return ret ?: --*slot >= 0;
}

int features_exist(struct catalog *catalog, int64_t backbone, int64_t content, struct error *err)
{
	int64_t slot;

	return find_slot(catalog, backbone, content, &slot, err);
}

int features_read(struct catalog *catalog, const struct backbone *backbone, int64_t content,
		  const half **features, struct error *err)
{
	int64_t slot;
	int ret = find_slot(catalog, backbone->id, content, &slot, err);

	return ret <= 0								    ? ret :
		features_read_slot(catalog, backbone, slot, content, features, err) ?:
										      1;
}

int features_list(struct catalog *catalog, int64_t backbone, int64_t after, size_t most,
		  int64_t **contents, size_t *count, struct error *err)
{
	return db_numbers(catalog, contents, count, err,
			  "SELECT content FROM features WHERE content > ? AND +backbone = ? ORDER "
			  "BY content LIMIT ?",
			  DB_INT(after), DB_INT(backbone), DB_INT(most));
}

int features_list_newest(struct catalog *catalog, int64_t backbone, int64_t after, size_t most,
			 int64_t **contents, size_t *count, struct error *err)
{
	return db_numbers(catalog, contents, count, err,
			  "SELECT content FROM features WHERE content > ? AND +backbone = ? ORDER "
			  "BY content DESC LIMIT ?",
			  DB_INT(after), DB_INT(backbone), DB_INT(most));
}

int features_sample(struct catalog *catalog, int64_t backbone, const char *untaught_in, size_t most,
		    int64_t **contents, size_t *count, struct error *err)
{
	return db_numbers(catalog, contents, count, err,
			  "SELECT id FROM contents c WHERE EXISTS (SELECT 1 FROM features WHERE "
			  "content = c.id AND backbone = ?)"
			  " AND EXISTS (SELECT 1 FROM photos WHERE content = c.id AND deleted = 0)"
			  " AND NOT EXISTS (SELECT 1 FROM taught WHERE content = c.id AND head = "
			  "?) ORDER BY sha256 LIMIT ?",
			  DB_INT(backbone), DB_TEXT(untaught_in), DB_INT(most));
}

int features_load(struct catalog *catalog, const struct backbone *backbone, int64_t content,
		  float *features, struct error *err)
{
	const half *stored = NULL;
	int ret = features_read(catalog, backbone, content, &stored, err);

	if (ret > 0)
		cpu_from_half(features, stored, backbone->feature_count);
	return ret;
}

int features_store(struct catalog *catalog, const struct backbone *backbone, int64_t content,
		   const half *features, struct error *err)
{
	int64_t slot;
	int ret;

	ret = features_exist(catalog, backbone->id, content, err);
	if (ret)
		return MIN(ret, 0);
	ret = db_number(catalog, &slot, err,
			"UPDATE backbones SET slots = slots + 1 WHERE id = ? RETURNING slots - 1",
			DB_INT(backbone->id));
	if (!ret)
		ret = db_run(catalog, err, "INSERT INTO features VALUES (?, ?, ?)", DB_INT(content),
			     DB_INT(backbone->id), DB_INT(slot));
	if (ret)
		return ret;
	ret = features_write_slot(catalog, backbone, slot, content, features, err);
	return ret ?: 1;
}

int features_visit(struct catalog *catalog, const struct backbone *backbone,
		   features_visitor *visit, void *context, struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	for (ret = db_first(catalog, &row, err,
			    "SELECT slot, content FROM features WHERE backbone = ? ORDER BY slot",
			    DB_INT(backbone->id));
	     ret > 0; ret = db_next(catalog, row, err)) {
		int64_t content = sqlite3_column_int64(row, 1);
		const half *features = NULL;

		ret = features_read_slot(catalog, backbone, sqlite3_column_int64(row, 0), content,
					 &features, err);
		if (!ret || ret == ERROR_DAMAGED_FEATURES)
			ret = visit(context, content, features);
		if (ret) {
			db_stop(row);
			break;
		}
	}
	return ret;
}
