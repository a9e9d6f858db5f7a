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
	int64_t backbone, number, feature_count, slots;
	int ret;

	if (!segment_parse_name(name, &backbone, &number))
		return 0;
	ret = db_get(catalog, DB_INTO(&feature_count, &slots), db_read_numbers, err,
		     "SELECT feature_count, min(slots - ?2, ?3) FROM backbones"
		     " WHERE id = ?1 AND slots > ?2",
		     DB_INT(backbone), DB_INT(number * SEGMENT_SLOTS), DB_INT(SEGMENT_SLOTS));
	if (ret < 0)
		return ret;
	*size = ret ? segment_size((uint32_t)feature_count, slots) : 0;
	return 1;
}

#define SELECT_SLOT "SELECT slot FROM features WHERE content = ? AND backbone = ?"

int features_exist(struct catalog *catalog, int64_t backbone, int64_t content, struct error *err)
{
	return db_exists(catalog, err, SELECT_SLOT, DB_INT(content), DB_INT(backbone));
}

int features_read(struct catalog *catalog, const struct backbone *backbone, int64_t content,
		  const half **features, struct error *err)
{
	int64_t slot;
	int ret = db_get(catalog, &slot, db_read_number, err, SELECT_SLOT, DB_INT(content),
			 DB_INT(backbone->id));

	if (ret <= 0)
		return ret;
	ret = features_read_slot(catalog, backbone, slot, content, features, err);
	return ret ?: 1;
}

int features_list(struct catalog *catalog, int64_t backbone, int64_t after, size_t most,
		  int64_t **contents, size_t *count, struct error *err)
{
	return db_numbers(catalog, contents, count, err,
			  "SELECT content FROM features WHERE content > ? AND +backbone = ?"
			  " ORDER BY content LIMIT ?",
			  DB_INT(after), DB_INT(backbone), DB_INT(most));
}

int features_list_newest(struct catalog *catalog, int64_t backbone, int64_t after, size_t most,
			 int64_t **contents, size_t *count, struct error *err)
{
	return db_numbers(catalog, contents, count, err,
			  "SELECT content FROM features WHERE content > ? AND +backbone = ?"
			  " ORDER BY content DESC LIMIT ?",
			  DB_INT(after), DB_INT(backbone), DB_INT(most));
}

int features_sample(struct catalog *catalog, int64_t backbone, const char *untaught_in, size_t most,
		    int64_t **contents, size_t *count, struct error *err)
{
	return db_numbers(catalog, contents, count, err,
			  "SELECT id FROM contents c WHERE EXISTS (SELECT 1 FROM features"
			  " WHERE content = c.id AND backbone = ?) AND EXISTS (SELECT 1"
			  " FROM photos WHERE content = c.id AND deleted = 0) AND NOT EXISTS"
			  " (SELECT 1 FROM taught WHERE content = c.id AND head = ?)"
			  " ORDER BY sha256 LIMIT ?",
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

	ret = db_query(catalog, &row, err,
		       "SELECT slot, content FROM features WHERE backbone = ? ORDER BY slot",
		       DB_INT(backbone->id));
	while (db_next(catalog, row, &ret, err)) {
		int64_t content = sqlite3_column_int64(row, 1);
		const half *features = NULL;

		ret = features_read_slot(catalog, backbone, sqlite3_column_int64(row, 0), content,
					 &features, err);
		if (!ret || ret == ERROR_DAMAGED_FEATURES)
			ret = visit(context, content, features);
	}
	return ret;
}
