// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdlib.h>

#include "catalog/activation_caches.h"
#include "catalog/maintenance/maintenance.h"
#include "catalog/db.h"
#include "catalog/copy_designs.h"
#include "catalog/maintenance/erase.h"
#include "catalog/head_versions.h"

/* The rows of deleted photos stay, so that "export --since" can still report them. */
static int drop_contents(struct catalog *catalog, struct gc_report *report, struct error *err)
{
	int64_t *contents;
	size_t count;
	int ret;

	ret = db_numbers(
		catalog, &contents, &count, err,
		"SELECT id FROM contents c WHERE id NOT IN (SELECT content FROM taught)"
		" AND NOT EXISTS (SELECT 1 FROM photos WHERE content = c.id AND deleted = 0)");
	if (!ret)
		ret = erase_contents(catalog, contents, count, err);
	report->contents = (int64_t)count;
	free(contents);
	return ret;
}

/* Those that a relabelling left when it was cut short, and that label no photo any more. */
static int drop_vocabularies(struct catalog *catalog, struct error *err)
{
	return db_run(catalog, err,
		      "DELETE FROM heads WHERE name = '" BASE_HEAD "' AND NOT serving"
		      " AND NOT EXISTS (SELECT 1 FROM predictions WHERE head = heads.id)");
}

/*
 * Returns 1 or 0. A cache is needed while a serving version names it or it has a backbone's
 * regions, and an earlier default while it has a photo or a head that no later one has.
 */
static int is_needed(struct catalog *catalog, const struct backbone *backbone, struct error *err)
{
	struct digest owner = regions_key(&backbone->key);
	int ret;

	if (backbone_is_cache(backbone))
		return db_exists(catalog, err,
				 "SELECT 1 FROM backbones WHERE key = ? UNION ALL "
				 "SELECT 1 FROM parts p JOIN heads ON id = head"
				 " WHERE serving AND p.name = 'caches' AND instr(data, ?)",
				 DB_DIGEST(&owner), DB_DIGEST(&backbone->key));
	if (!backbone->adopted)
		return 0;
	ret = db_exists(catalog, err,
			"SELECT 1 FROM features old WHERE backbone = ? AND EXISTS (SELECT 1"
			" FROM photos WHERE content = old.content AND deleted = 0) AND NOT EXISTS"
			" (SELECT 1 FROM features JOIN backbones b ON b.id = backbone"
			" WHERE content = old.content AND adopted > ?) LIMIT 1",
			DB_INT(backbone->id), DB_INT(backbone->adopted));
	if (ret)
		return ret;
	return db_exists(
		catalog, err,
		"SELECT 1 FROM heads old WHERE backbone = ? AND serving AND name != '" BASE_HEAD
		"' AND NOT EXISTS (SELECT 1 FROM heads JOIN backbones b ON b.id = backbone"
		" WHERE name = old.name AND serving AND adopted > ?)",
		DB_INT(backbone->id), DB_INT(backbone->adopted));
}

/* One that another connection is adding features to stays. */
static int drop_if_unneeded(struct catalog *catalog, const struct backbone *backbone,
			    struct gc_report *report, struct error *err)
{
	int ret = catalog_lock(catalog, LOCK_BACKBONES + backbone->id, F_WRLCK, false, err);

	if (ret)
		return ret == -EAGAIN ? 0 : ret;
	ret = is_needed(catalog, backbone, err);
	if (!ret) {
		ret = db_run(catalog, err, "DELETE FROM backbones WHERE id = ?",
			     DB_INT(backbone->id));
		report->backbones += !backbone_is_cache(backbone);
	}
	catalog_unlock(catalog, LOCK_BACKBONES + backbone->id);
	return MIN(ret, 0);
}

int catalog_gc(struct catalog *catalog, struct gc_report *report, struct error *err)
{
	struct backbone *backbones = NULL;
	size_t count = 0;
	int ret;

	*report = (struct gc_report){ 0 };
	if (!catalog_exists(catalog))
		return 0;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = drop_contents(catalog, report, err);
	if (!ret)
		ret = versions_drop_old(catalog, err);
	if (!ret)
		ret = drop_vocabularies(catalog, err);
	if (!ret)
		ret = backbones_list(catalog, &backbones, &count, err);
	for (size_t i = 1; !ret && i < count; i++) /* the first is the default */
		ret = drop_if_unneeded(catalog, &backbones[i], report, err);
	free(backbones);
	if (!ret)
		ret = designs_drop_unneeded(catalog, err);
	ret = catalog_end(catalog, ret, err);
	if (ret)
		return ret;
	return erase_traces(catalog, err);
}

/* The newest version that serves counts as published now, so that others reload their heads. */
static int drop_versions(struct catalog *catalog, const char *name, int64_t *versions,
			 struct error *err)
{
	int ret = db_run(catalog, err, "DELETE FROM heads WHERE name = ?", DB_TEXT(name));

	*versions = sqlite3_changes(catalog->db);
	if (ret || !*versions)
		return ret;
	ret = db_run(catalog, err,
		     "UPDATE heads SET published = ? WHERE published"
		     " AND published = (SELECT max(published) FROM heads)",
		     DB_INT(catalog->sequence));
	if (ret)
		return ret;
	return heads_touch_all(catalog, err);
}

static void read_key(void *item, sqlite3_stmt *row)
{
	db_digest(row, 0, item);
}

int catalog_remove_head(struct catalog *catalog, const char *name, int64_t *versions,
			struct error *err)
{
	struct digest *caches;
	size_t count;
	int ret;

	ret = db_list(catalog, &caches, &count, read_key, err,
		      "SELECT key FROM backbones WHERE model = '' AND EXISTS (SELECT 1 FROM parts p"
		      " JOIN heads h ON h.id = head WHERE h.name = ? AND p.name = 'caches'"
		      " AND instr(data, key))",
		      DB_TEXT(name));
	if (!ret)
		ret = drop_versions(catalog, name, versions, err);
	for (size_t i = 0; !ret && i < count; i++) {
		struct backbone cache;

		ret = backbone_find(catalog, &cache, &caches[i], err);
		if (ret > 0)
			ret = drop_if_unneeded(catalog, &cache, &(struct gc_report){ 0 }, err);
	}
	free(caches);
	if (ret)
		return ret;
	ret = db_run(catalog, err, "DELETE FROM taught WHERE head = ?", DB_TEXT(name));
	if (ret)
		return ret;
	return db_run(catalog, err, "DELETE FROM courses WHERE head = ?", DB_TEXT(name));
}

int catalog_free_head_files(struct catalog *catalog, const char *name, struct error *err)
{
	int ret = checkpoints_remove(catalog, name, err);

	if (ret)
		return ret;
	return erase_unused_slots(catalog, err);
}
