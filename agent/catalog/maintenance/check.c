// SPDX-License-Identifier: MIT
#include "catalog/maintenance/check.h"

#include <stdlib.h>

#include "base/array.h"
#include "catalog/activation_caches.h"
#include "catalog/maintenance/maintenance.h"
#include "catalog/copies.h"
#include "catalog/db.h"
#include "catalog/features.h"
#include "catalog/head_versions.h"
#include "catalog/label_view.h"

/* The state of checking one backbone. */
struct backbone_check {
	struct catalog *catalog;
	struct view view;
	struct check_report *report;
	struct backbone owner; /* if these are its regions; otherwise its id is 0 */
	int64_t *suspects; /* contents */
	size_t suspect_count;
	int64_t bad_headers;
	struct error *err;
};

/*
 * A value's last page holds over 500 bytes of it, and no sound value in these tables has 200 zeros.
 */
int check_script_for_zeroed_rows(struct catalog *catalog, const char *verb, char **script,
				 struct error *err)
{
	return db_string(catalog, script, err,
			 "SELECT group_concat(printf('%s FROM \"%w\""
			 " WHERE instr(CAST(\"%w\" AS BLOB), zeroblob(200));"
			 "', ?, t.name, c.name), '')"
			 " FROM sqlite_schema t, pragma_table_info(t.name) c"
			 " WHERE t.type = 'table' AND c.type IN ('TEXT', 'BLOB')"
			 " AND t.name NOT IN ('parts', 'calibrations', 'predictions', 'peaks')",
			 DB_TEXT(verb));
}

static int stop_at_first_row(void *context, int count, char **values, char **names)
{
	return 1;
}

static int check_long_values(struct catalog *catalog, struct error *err)
{
	char *script;
	int ret, result;

	ret = check_script_for_zeroed_rows(catalog, "SELECT 1", &script, err);
	if (ret)
		return ret;
	result = sqlite3_exec(catalog->db, script, stop_at_first_row, NULL, NULL);
	free(script);
	if (result == SQLITE_ABORT)
		return db_damaged(catalog->folder, "part of a row is zeroed", err);
	return result ? db_failure(catalog->db, catalog->folder, err) : 0;
}

static int check_database(struct catalog *catalog, struct error *err)
{
	const char *last_line;
	char *verdict;
	int ret;

	ret = db_string(catalog, &verdict, err, "PRAGMA integrity_check(1)");
	if (ret)
		return ret;
	last_line = strrchr(verdict, '\n');
	if (strcmp(verdict, "ok") != 0)
		ret = db_damaged(catalog->folder, last_line ? last_line + 1 : verdict, err);
	free(verdict);
	if (!ret)
		ret = db_exists(catalog, err,
				"SELECT 1 FROM pragma_foreign_key_check UNION ALL SELECT 1"
				" FROM features JOIN backbones b ON b.id = backbone"
				" WHERE slot < 0 OR slot >= slots");
	if (ret < 0)
		return ret;
	if (ret)
		return db_damaged(catalog->folder, "some rows refer to things that are not there",
				  err);
	return check_long_values(catalog, err);
}

/* Features are stored along with the model's own labels, so one without the other is damage. */
static int has_labels(const struct backbone_check *check, int64_t content)
{
	const struct view_layer *layer = check->view.layers;
	struct prediction prediction;
	int ret = 1;

	for (size_t i = 0; ret > 0 && i < layer->head_count; i++)
		if (head_is_classifier(&layer->heads[i]))
			ret = prediction_load(check->catalog, &layer->heads[i], content,
					      &prediction, check->err);
	return ret;
}

static int check_features(void *context, int64_t content, const half *features)
{
	struct backbone_check *check = context;
	int ret = features ? has_labels(check, content) : 0;
	int64_t *suspect;

	check->report->features += !check->owner.id;
	if (ret)
		return MIN(ret, 0);

	/* Regions are checked after their features, and a photo that lost both counts once. */
	ret = 1;
	if (check->owner.id)
		ret = features_exist(check->catalog, check->owner.id, content, check->err);
	if (ret < 0)
		return ret;
	check->report->damaged += ret;
	suspect = array_append(check->suspects, check->suspect_count);
	if (!suspect)
		return error_memory(check->err);
	*suspect = content;
	return 0;
}

/* Opening a segment for writing mends its header. */
static int visit_headers(struct backbone_check *check, const struct backbone *backbone, bool mend)
{
	for (int64_t slot = 0; slot < backbone->slots; slot += SEGMENT_SLOTS) {
		struct segment *segment;
		int ret = features_segment(check->catalog, &segment, backbone, slot, mend,
					   check->err);

		if (ret)
			return ret;
		check->bad_headers += !mend && !segment_header_intact(segment);
	}
	return 0;
}

static int mend(struct backbone_check *check, const struct backbone *backbone)
{
	struct catalog *catalog = check->catalog;
	struct error *err = check->err;
	int ret = catalog_begin_write(catalog, err);

	if (!ret && check->bad_headers)
		ret = visit_headers(check, backbone, true);
	for (size_t i = 0; !ret && i < check->suspect_count; i++)
		ret = db_run(catalog, err,
			     "DELETE FROM features WHERE content = ? AND backbone = ?",
			     DB_INT(check->suspects[i]), DB_INT(backbone->id));
	check->report->mended_headers += check->bad_headers;
	return catalog_end(catalog, ret, err);
}

static int check_backbone(struct catalog *catalog, const struct backbone *backbone,
			  struct check_report *report, struct error *err)
{
	struct backbone_check check = { .catalog = catalog, .report = report, .err = err };
	int ret;

	ret = catalog_begin_read(catalog, err);
	if (!ret && backbone_is_cache(backbone)) /* each key is the other's, flipped */
		ret = regions_find(catalog, &check.owner, backbone, err);
	if (!ret)
		ret = view_open(&check.view, catalog, &backbone->key, NULL, err);
	if (!ret && check.view.layer_count) {
		backbone = &check.view.layers->backbone;
		ret = features_visit(catalog, backbone, check_features, &check, err);
		if (!ret)
			ret = visit_headers(&check, backbone, false);
	}
	ret = catalog_end(catalog, ret, err);
	if (!ret && (check.suspect_count || check.bad_headers))
		ret = mend(&check, backbone);
	view_close(&check.view);
	free(check.suspects);
	return ret;
}

int check_calibration(struct catalog *catalog, const struct backbone *backbone, struct error *err)
{
	struct bytes calibration = { 0 };
	int ret = 0;

	if (backbone->int8)
		ret = backbone_load_calibration(catalog, &backbone->key, &calibration, err);
	bytes_release(&calibration);
	return MIN(ret, 0);
}

static int check_calibrations(struct catalog *catalog, struct error *err)
{
	struct backbone *backbones = NULL;
	size_t count = 0;
	int ret;

	ret = backbones_list(catalog, &backbones, &count, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = check_calibration(catalog, &backbones[i], err);
	free(backbones);
	return ret;
}

int check_whole_database(struct catalog *catalog, struct error *err)
{
	int ret;

	ret = check_database(catalog, err);
	if (ret)
		return ret;
	ret = db_exists(catalog, err, "SELECT 1 FROM parts WHERE checksum != xxh3(data)");
	if (ret < 0)
		return ret;
	if (ret)
		return db_damaged(catalog->folder, "the weights of a version have changed", err);
	ret = check_calibrations(catalog, err);
	if (ret == -EBADMSG)
		return db_damaged(catalog->folder, "an int8 calibration has changed", err);
	return ret;
}

int check_files(struct catalog *catalog, struct check_report *report, struct error *err)
{
	struct backbone *backbones = NULL;
	size_t count = 0;
	int ret;

	*report = (struct check_report){ 0 };
	ret = backbones_list(catalog, &backbones, &count, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = check_backbone(catalog, &backbones[i], report, err);
	free(backbones);
	if (!ret)
		ret = copies_check(catalog, &report->copies, &report->damaged_copies, err);
	if (ret == -EROFS)
		error_prefix(err, "some features or copies are damaged");
	return ret;
}

int catalog_check(struct catalog *catalog, struct check_report *report, struct error *err)
{
	int ret;

	ret = check_database(catalog, err);
	if (ret)
		return ret;
	ret = parts_verify(catalog, err);
	if (ret)
		return ret;
	ret = check_calibrations(catalog, err);
	if (ret)
		return ret;
	return check_files(catalog, report, err);
}
