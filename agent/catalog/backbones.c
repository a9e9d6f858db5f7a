// SPDX-License-Identifier: MIT
#include "catalog/backbones.h"

#include <fcntl.h>

#include "base/text.h"
#include "catalog/db.h"

#define SELECT_BACKBONES                                             \
	"SELECT id, key, model, fit, feature_count, slots, adopted," \
	" id IN (SELECT backbone FROM calibrations), origin, design, input FROM backbones "

static void read_backbone(void *item, sqlite3_stmt *row)
{
	struct backbone *backbone = item;

	backbone->id = sqlite3_column_int64(row, 0);
	db_digest(row, 1, &backbone->key);
	text_copy(backbone->model, db_text(row, 2));
	backbone->fit = fit_from_name(db_text(row, 3));
	backbone->feature_count = (uint32_t)sqlite3_column_int(row, 4);
	backbone->slots = sqlite3_column_int64(row, 5);
	backbone->adopted = sqlite3_column_int64(row, 6);
	backbone->int8 = sqlite3_column_int(row, 7);
	db_digest(row, 8, &backbone->origin);
	db_design(row, 9, &backbone->copies.design);
	backbone->copies.input = sqlite3_column_int(row, 10);
}

int backbones_list(struct catalog *catalog, struct backbone **backbones, size_t *count,
		   struct error *err)
{
	return db_list(catalog, backbones, count, read_backbone, err,
		       SELECT_BACKBONES "ORDER BY adopted DESC, model = '', id DESC");
}

int backbone_find(struct catalog *catalog, struct backbone *backbone, const struct digest *key,
		  struct error *err)
{
	return db_get(catalog, backbone, read_backbone, err, SELECT_BACKBONES "WHERE key = ?",
		      DB_DIGEST(key));
}

int backbone_find_default(struct catalog *catalog, struct backbone *backbone, struct error *err)
{
	return db_get(catalog, backbone, read_backbone, err,
		      SELECT_BACKBONES "WHERE adopted ORDER BY adopted DESC");
}

int backbone_find_kin(struct catalog *catalog, struct backbone *backbone,
		      const struct digest *origin, const struct copy_design *design,
		      struct error *err)
{
	return db_get(catalog, backbone, read_backbone, err,
		      SELECT_BACKBONES "WHERE origin = ?1 AND (?2 IS NULL OR design = ?2)"
				       " ORDER BY adopted DESC, slots DESC, id DESC",
		      DB_DIGEST(origin), DB_BLOB(design, sizeof(*design)));
}

int backbone_store(struct catalog *catalog, struct backbone *backbone, bool adopt,
		   struct error *err)
{
	int ret;

	ret = db_run(catalog, err,
		     "INSERT INTO backbones (key, model, fit, feature_count, slots, adopted,"
		     " origin, design, input) SELECT ?1, ?2, ?3, ?4, 0, 0, ?5, ?6, ?7"
		     " WHERE NOT EXISTS (SELECT 1 FROM backbones WHERE key = ?1)",
		     DB_DIGEST(&backbone->key), DB_TEXT(backbone->model),
		     DB_TEXT(fit_name(backbone->fit)), DB_INT(backbone->feature_count),
		     DB_DIGEST(&backbone->origin), DB_DESIGN(&backbone->copies.design),
		     DB_INT(backbone->copies.input));
	if (!ret && adopt) {
		backbone->adopted = catalog->sequence;
		ret = db_run(catalog, err,
			     "UPDATE backbones SET model = ?, fit = ?, adopted = ? WHERE key = ?",
			     DB_TEXT(backbone->model), DB_TEXT(fit_name(backbone->fit)),
			     DB_INT(backbone->adopted), DB_DIGEST(&backbone->key));
		if (!ret)
			ret = catalog_start_epoch(catalog, err);
	}
	if (!ret)
		ret = db_number(catalog, &backbone->id, err,
				"SELECT id FROM backbones WHERE key = ?",
				DB_DIGEST(&backbone->key));
	if (ret)
		return ret;
	return catalog_lock(catalog, LOCK_BACKBONES + backbone->id, F_RDLCK, true, err);
}

int backbone_store_calibration(struct catalog *catalog, const struct backbone *backbone,
			       const struct digest *origin, struct slice calibration,
			       struct error *err)
{
	return db_run(catalog, err,
		      "INSERT INTO calibrations VALUES (?, ?, ?)"
		      " ON CONFLICT DO UPDATE SET data = excluded.data WHERE data != excluded.data",
		      DB_INT(backbone->id), DB_DIGEST(origin),
		      DB_BLOB(calibration.data, calibration.size));
}

/* Stored features are found by this key, so how it is computed must never change. */
int backbone_int8_key(struct digest *key, const struct digest *origin, struct slice calibration)
{
	struct digest parts[2] = { *origin };

	if (digest_memory(&parts[1], calibration.data, calibration.size))
		return -ENOMEM;
	return digest_memory(key, parts, sizeof(parts));
}

int backbone_load_calibration(struct catalog *catalog, const struct digest *key,
			      struct bytes *calibration, struct error *err)
{
	struct digest stored, origin, actual;
	sqlite3_stmt *row;
	struct slice data;
	int ret = db_query(
		catalog, &row, err,
		"SELECT key, c.origin, data FROM calibrations c JOIN backbones ON id = backbone"
		" WHERE ? IN (key, c.origin) ORDER BY adopted DESC, id DESC",
		DB_DIGEST(key));

	if (!db_next(catalog, row, &ret, err))
		return ret;
	db_digest(row, 0, &stored);
	db_digest(row, 1, &origin);
	data = db_blob(row, 2);
	bytes_add(calibration, data.data, data.size);
	db_stop(row);
	if (calibration->failed || backbone_int8_key(&actual, &origin, bytes_slice(calibration)))
		return error_memory(err);
	if (!digest_equal(&stored, &actual))
		return error_set(err, -EBADMSG,
				 "the int8 calibration in %s is damaged: run 'ndpipe model use "
				 "--precision int8 --recalibrate'",
				 catalog->folder);
	return 1;
}

int backbone_coverage(struct catalog *catalog, int64_t backbone, int64_t *covered, int64_t *stale,
		      struct error *err)
{
	int ret = db_get(
		catalog, DB_INTO(covered, stale), db_read_numbers, err,
		"SELECT count(slot), count(*) - count(slot) FROM contents c"
		" LEFT JOIN features f ON f.content = c.id AND backbone = ? WHERE c.error IS NULL"
		" AND EXISTS (SELECT 1 FROM photos p WHERE p.content = c.id AND deleted = 0)",
		DB_INT(backbone));

	return MIN(ret, 0);
}
