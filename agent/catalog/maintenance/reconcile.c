// SPDX-License-Identifier: MIT
#include "catalog/maintenance/reconcile.h"

#include <stdlib.h>

#include "catalog/activation_caches.h"
#include "catalog/maintenance/check.h"
#include "catalog/cursors.h"
#include "catalog/db.h"
#include "catalog/heads.h"

/* A taught label needs its photo's hash and path, and both are in indexes too. */
static const char restore_photos[] =
	"CREATE TEMP TABLE restored (id INTEGER PRIMARY KEY);"
	"INSERT OR IGNORE INTO restored SELECT row FROM found_sqlite_autoindex_contents_1"
	" WHERE row NOT IN (SELECT id FROM contents);"
	"INSERT OR IGNORE INTO contents (id, sha256, width, height, error_pixel_limit)"
	" SELECT row, sha256, 0, 0, 0 FROM found_sqlite_autoindex_contents_1"
	" WHERE row IN restored AND length(sha256) = 32;"

	/* Without its hash, the next scan sees an edit, and passes the labels on as flagged. */
	"INSERT OR IGNORE INTO restored SELECT content FROM taught WHERE content NOT IN"
	" (SELECT id FROM contents);"
	"INSERT OR IGNORE INTO contents (id, sha256, width, height, error_pixel_limit) SELECT id,"
	" randomblob(32), 0, 0, 0 FROM restored WHERE id IN (SELECT content FROM taught);"

	"INSERT OR IGNORE INTO photos (id, path, mount_length, content, deleted, sequence)"
	" SELECT p.row, path, 0, content, coalesce(deleted, path ISNULL), 0"
	" FROM found_sqlite_autoindex_photos_1 p LEFT JOIN found_photos_by_content USING (row)"
	" WHERE p.row NOT IN (SELECT id FROM photos) AND NOT coalesce(instr(path, x'00'), 0);"
	"INSERT OR IGNORE INTO features (content, backbone, slot)"
	" SELECT content, backbone, slot FROM found_sqlite_autoindex_features_2;"

	/*
	 * The index lacks the date, so such a path stays forgotten until a command names it. A
	 * database of format 1 has no such index.
	 */
	"CREATE TEMP TABLE IF NOT EXISTS found_sqlite_autoindex_forgotten_1 (row, digest);"
	"INSERT OR IGNORE INTO forgotten (id, digest) SELECT row, digest"
	" FROM found_sqlite_autoindex_forgotten_1;"

	/* Make the next scan decode these photos, which gives their sizes and dates. */
	"UPDATE photos SET size = NULL, modified_ns = NULL, changed_ns = NULL, inode = NULL"
	" WHERE content IN restored OR content NOT IN (SELECT id FROM contents);"
	"DELETE FROM features WHERE content IN restored"
	" AND EXISTS (SELECT 1 FROM photos WHERE content = features.content AND NOT deleted);";

/*
 * The index of heads names a model's own, whose labels and features then stay. Its activation is
 * taken to be a softmax until the model is asked.
 */
static int restore_base_heads(struct catalog *catalog, struct error *err)
{
	return db_run(catalog, err,
		      "INSERT OR IGNORE INTO heads"
		      " SELECT row, backbone, h.name, version, min(count(*), ?1), 0, 1, 0, 0"
		      " FROM found_sqlite_autoindex_heads_1 h JOIN classes ON head = row"
		      " WHERE h.name = '" BASE_HEAD "' AND version = 0"
		      " GROUP BY row HAVING count(*) >= ?1 OR 'classes' NOT IN damaged",
		      DB_INT(LABELS_KEPT));
}

/* Half of a model or of a version would give false labels. */
static const char drop_incomplete[] =
	"INSERT INTO found_sqlite_autoindex_heads_1 (backbone, name, version, row)"
	" SELECT backbone, name, version, id FROM heads;"
	"DELETE FROM backbones WHERE model != '' AND key != origin AND design ISNULL"
	" AND id NOT IN (SELECT backbone FROM calibrations) AND 'calibrations' IN damaged;"
	"DELETE FROM features WHERE slot < 0 OR slot >="
	" (SELECT slots FROM backbones WHERE id = backbone);"

	"DELETE FROM classes"
	" WHERE head IN (SELECT head FROM classes GROUP BY head HAVING max(position) >= count(*))"
	" AND position > (SELECT count(*) - 1 FROM classes c"
	" WHERE c.head = classes.head AND c.position <= classes.position);"
	"DELETE FROM heads WHERE (name != '" BASE_HEAD "' OR version > 0) AND"
	" (id NOT IN (SELECT head FROM trainings) AND name != '" BASE_HEAD "'"
	" OR id NOT IN (SELECT head FROM classes)"
	" OR id IN (SELECT head FROM parts WHERE checksum != xxh3(data))"
	" OR id IN (SELECT head FROM found_sqlite_autoindex_parts_1"
	" WHERE row NOT IN (SELECT rowid FROM parts))"
	" OR (serving AND id NOT IN (SELECT head FROM parts WHERE name = 'weights'))"
	" OR (name = '" BASE_HEAD
	"' AND id NOT IN (SELECT head FROM parts WHERE name = 'word scale'))"
	" OR ('classes' IN damaged AND"
	" (SELECT length(data) FROM parts WHERE head = heads.id AND name = 'weights') !="
	"  4 * (SELECT count(*) FROM classes WHERE head = heads.id) *"
	"  (SELECT feature_count + 1 FROM backbones WHERE id = heads.backbone)));"

	/* The zeroed end of a long value, such as a vocabulary, leaves its tree whole. */
	"INSERT INTO damaged SELECT 'notes' WHERE 'notes' NOT IN damaged AND EXISTS (SELECT 1"
	" FROM found_sqlite_autoindex_notes_1 WHERE name NOT IN (SELECT name FROM notes));"

	/* A search reads the whole of a page whose bounds are empty. */
	"INSERT OR IGNORE INTO peaks (head, page, scores) SELECT head, page, x'' FROM predictions;";

/* No number may be given out again, and no earlier cursor holds, since rows may have vanished. */
static const char restore_counts[] =
	"INSERT OR IGNORE INTO courses (head, last_version, changes)"
	" SELECT head, max(version), sum(changes) FROM ("
	"  SELECT head, 0 AS version, count(*) AS changes FROM taught GROUP BY head UNION ALL"
	"  SELECT name, max(version), max(changes) FROM heads JOIN trainings ON head = id"
	" GROUP BY name ) GROUP BY head;"
	"INSERT INTO found_sqlite_sequence SELECT * FROM main.sqlite_sequence;"
	"DELETE FROM main.sqlite_sequence;"
	"INSERT INTO main.sqlite_sequence SELECT name, max(seq) FROM found_sqlite_sequence"
	" GROUP BY name;"
	"INSERT OR IGNORE INTO counters VALUES ('sequence', 0), ('epoch', 0);"
	"UPDATE counters SET value = max(value, (SELECT coalesce(max(sequence), 0) FROM photos))"
	" WHERE name = 'sequence';"
	"UPDATE photos SET sequence = 1 WHERE sequence < 1;"
	"DELETE FROM spans;";

static int drop_zeroed_rows(struct catalog *catalog, struct error *err)
{
	char *script;
	int ret;

	ret = check_script_for_zeroed_rows(catalog, "DELETE", &script, err);
	if (ret)
		return ret;
	ret = db_script(catalog, script, err);
	free(script);
	return ret;
}

static int drop_damaged_calibrations(struct catalog *catalog, struct error *err)
{
	struct backbone *backbones = NULL;
	size_t count = 0;
	int ret;

	ret = backbones_list(catalog, &backbones, &count, err);
	for (size_t i = 0; !ret && i < count; i++) {
		ret = check_calibration(catalog, &backbones[i], err);
		if (ret == -EBADMSG)
			ret = db_run(catalog, err, "DELETE FROM backbones WHERE id = ?",
				     DB_INT(backbones[i].id));
	}
	free(backbones);
	return ret;
}

/* A classifier's labels are computed only along with the features. A vocabulary's need no photo. */
static int drop_unlabelled_features(struct catalog *catalog, struct error *err)
{
	struct backbone *backbones = NULL, regions;
	size_t count = 0;
	int ret;

	ret = backbones_list(catalog, &backbones, &count, err);
	for (size_t i = 0; !ret && i < count; i++) {
		ret = regions_find(catalog, &regions, &backbones[i], err);
		if (!ret && !regions.id && !backbone_is_cache(&backbones[i]))
			ret = db_run(
				catalog, err,
				"DELETE FROM features WHERE backbone = ?1 AND 'heads' IN damaged"
				" AND NOT EXISTS (SELECT 1 FROM heads WHERE backbone = ?1"
				" AND name = '" BASE_HEAD "')",
				DB_INT(backbones[i].id));
	}
	free(backbones);
	return ret;
}

/* Do what each foreign key would have done, had the lost rows been deleted. */
static int drop_dangling_rows(struct catalog *catalog, struct error *err)
{
	int64_t changes;
	char *script;
	int ret;

	ret = db_string(catalog, &script, err,
			"SELECT group_concat(iif(on_delete = 'SET NULL', printf('UPDATE \"%w\""
			" SET \"%w\" = NULL', t.name, \"from\"),"
			" printf('DELETE FROM \"%w\"', t.name)) || printf('"
			" WHERE \"%w\" NOTNULL AND \"%w\" NOT IN (SELECT rowid FROM \"%w\");"
			"', \"from\", \"from\", \"table\"), '') FROM main.sqlite_schema t,"
			" pragma_foreign_key_list(t.name) WHERE t.type = 'table'");
	if (ret)
		return ret;
	do {
		changes = sqlite3_total_changes64(catalog->db);
		ret = db_script(catalog, script, err);
	} while (!ret && changes != sqlite3_total_changes64(catalog->db));
	free(script);
	return ret;
}

/*
 * The index of labels names the lost ones, but does not say whether they were given or denied.
 * Those of a photo's earlier edits do not count, here as elsewhere.
 */
static int report_losses(struct catalog *catalog, const struct repair_visitor *visitor,
			 struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	ret = db_query(
		catalog, &row, err,
		"SELECT ?1, head, label, (SELECT path FROM photos WHERE content = t.content"
		" ORDER BY deleted, id), 0 FROM found_taught_by_label t WHERE " TAUGHT_HAS_PATH
		" AND NOT instr(CAST(label AS BLOB), x'00') AND NOT EXISTS"
		" (SELECT 1 FROM taught WHERE content = t.content AND head = t.head"
		" AND label = t.label) UNION ALL SELECT DISTINCT ?2, name, NULL, NULL,"
		" version FROM found_sqlite_autoindex_heads_1 WHERE name != '" BASE_HEAD
		"' AND row NOT IN (SELECT id FROM heads)"
		" UNION ALL SELECT ?3, name, NULL, NULL, 0 FROM damaged",
		DB_INT(LOST_LABEL), DB_INT(LOST_VERSION), DB_INT(LOST_ROWS));
	while (db_next(catalog, row, &ret, err)) {
		struct repair_loss loss = {
			.kind = sqlite3_column_int(row, 0),
			.name = db_text(row, 1),
			.label = db_text(row, 2),
			.path = db_text(row, 3),
			.version = sqlite3_column_int(row, 4),
		};

		ret = visitor->loss(visitor->context, &loss, err);
	}
	return ret;
}

int reconcile_rows(struct catalog *catalog, const struct repair_visitor *visitor, struct error *err)
{
	int ret;

	ret = drop_zeroed_rows(catalog, err);
	if (ret)
		return ret;
	ret = db_script(catalog, restore_photos, err);
	if (ret)
		return ret;
	ret = restore_base_heads(catalog, err);
	if (ret)
		return ret;
	ret = drop_damaged_calibrations(catalog, err);
	if (ret)
		return ret;
	ret = db_script(catalog, drop_incomplete, err);
	if (ret)
		return ret;
	ret = drop_unlabelled_features(catalog, err);
	if (ret)
		return ret;
	ret = drop_dangling_rows(catalog, err);
	if (ret)
		return ret;
	ret = db_script(catalog, restore_counts, err);
	if (ret)
		return ret;
	ret = cursor_take_sequence(catalog, err);
	if (ret)
		return ret;
	ret = cursor_mark_copy(catalog, err);
	if (ret)
		return ret;
	return report_losses(catalog, visitor, err);
}
