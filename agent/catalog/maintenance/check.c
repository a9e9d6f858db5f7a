// SPDX-License-Identifier: MIT
#include "catalog/maintenance/check.h"

#include <stdlib.h>

#include "base/array.h"
#include "catalog/maintenance/maintenance.h"
#include "catalog/copies.h"
#include "catalog/db.h"
#include "catalog/features.h"
#include "catalog/head_versions.h"
#include "catalog/label_view.h"

/* The state of checking one backbone. */
struct inspection {
	struct catalog *catalog;
	struct view view;
	struct check_report *report;
	int64_t *suspects; /* contents */
	size_t suspect_count;
	int64_t bad_headers;
	struct error *err;
};

/* Such a page holds over 500 bytes of its row, and no sound value in these tables has 200 zeros. */
int check_script_for_zeroed_rows(struct catalog *catalog, const char *verb, char **script,
				 struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	*script = NULL;
	ret = db_first(catalog, &row, err,
		       "SELECT group_concat(printf('%s FROM \"%w\" WHERE instr(CAST(\"%w\" AS "
		       "BLOB), zeroblob(200));',"
		       " ?, t.name, c.name), '') FROM sqlite_schema t, pragma_table_info(t.name) c"
		       " WHERE t.type = 'table' AND c.type IN ('TEXT', 'BLOB')"
		       " AND t.name NOT IN ('parts', 'calibrations', 'predictions', 'peaks')",
		       DB_TEXT(verb));
	if (ret < 0)
		return ret;
	*script = sqlite3_mprintf("%s", db_text(row, 0));
	db_stop(row);
	return *script ? 0 : error_memory(err);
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
	sqlite3_free(script);
	if (result == SQLITE_ABORT)
		return db_damaged(catalog->folder, "part of a row is zeroed", err);
	return result ? db_failure(catalog->db, catalog->folder, err) : 0;
}

static const char *last_line(const char *text)
{
	const char *newline = strrchr(text, '\n');

	return newline ? newline + 1 : text;
}

static int check_database(struct catalog *catalog, struct error *err)
{
	int64_t dangling = 0, overrun = 0;
	sqlite3_stmt *row;
	int ret;

	ret = db_first(catalog, &row, err, "PRAGMA integrity_check(1)");
	if (ret < 0)
		return ret;
	ret = 0;
	if (strcmp(db_text(row, 0), "ok") != 0)
		ret = db_damaged(catalog->folder, last_line(db_text(row, 0)), err);
	db_stop(row);
	if (!ret)
		ret = db_number(catalog, &dangling, err,
				"SELECT count(*) FROM pragma_foreign_key_check");
	if (!ret)
		ret = db_number(catalog, &overrun, err,
				"SELECT count(*) FROM features JOIN backbones b ON b.id = backbone "
				"WHERE slot < 0 OR slot >= slots");
	if (ret)
		return ret;
	if (dangling || overrun)
		return db_damaged(catalog->folder, "some rows refer to things that are not there",
				  err);
	return check_long_values(catalog, err);
}

/* Features are stored along with the model's own labels, so one without the other is damage. */
static int has_labels(const struct inspection *inspection, int64_t content)
{
	const struct view_layer *layer = inspection->view.layers;
	struct prediction prediction;
	int ret = 1;

	for (size_t i = 0; ret > 0 && i < layer->head_count; i++)
		if (head_is_base(&layer->heads[i]))
			ret = prediction_load(inspection->catalog, &layer->heads[i], content,
					      &prediction, inspection->err);
	return ret;
}

static int inspect_features(void *context, int64_t content, const half *features)
{
	struct inspection *inspection = context;
	int ret = features ? has_labels(inspection, content) : 0;
	int64_t *suspect;

	inspection->report->features++;
	if (ret)
		return MIN(ret, 0);
	suspect = array_append(inspection->suspects, inspection->suspect_count);
	if (!suspect)
		return error_memory(inspection->err);
	*suspect = content;
	return 0;
}

/* Opening a segment for writing mends its header. */
static int visit_headers(struct inspection *inspection, const struct backbone *backbone, bool mend)
{
	for (int64_t slot = 0; slot < backbone->slots; slot += SEGMENT_SLOTS) {
		struct segment *segment;
		int ret = features_segment(inspection->catalog, &segment, backbone, slot, mend,
					   inspection->err);

		if (ret)
			return ret;
		inspection->bad_headers += !mend && !segment_header_intact(segment);
	}
	return 0;
}

static int mend(struct inspection *inspection, const struct backbone *backbone)
{
	struct catalog *catalog = inspection->catalog;
	struct error *err = inspection->err;
	int ret = catalog_begin_write(catalog, err);

	if (!ret && inspection->bad_headers)
		ret = visit_headers(inspection, backbone, true);
	for (size_t i = 0; !ret && i < inspection->suspect_count; i++)
		ret = db_run(catalog, err,
			     "DELETE FROM features WHERE content = ? AND backbone = ?",
			     DB_INT(inspection->suspects[i]), DB_INT(backbone->id));
	inspection->report->damaged += (int64_t)inspection->suspect_count;
	inspection->report->mended_headers += inspection->bad_headers;
	return catalog_end(catalog, ret, err);
}

static int check_backbone(struct catalog *catalog, const struct backbone *backbone,
			  struct check_report *report, struct error *err)
{
	struct inspection inspection = { .catalog = catalog, .report = report, .err = err };
	int ret;

	ret = catalog_begin_read(catalog, err) ?:
		view_open(&inspection.view, catalog, &backbone->key, NULL, err);
	if (!ret && inspection.view.layer_count) {
		backbone = &inspection.view.layers->backbone;
		ret = features_visit(catalog, backbone, inspect_features, &inspection, err) ?:
			visit_headers(&inspection, backbone, false);
	}
	ret = catalog_end(catalog, ret, err);
	if (!ret && (inspection.suspect_count || inspection.bad_headers))
		ret = mend(&inspection, backbone);
	view_close(&inspection.view);
	free(inspection.suspects);
	return ret;
}

int check_calibration(struct catalog *catalog, const struct backbone *backbone, struct error *err)
{
	struct bytes calibration = { 0 };
	int ret = backbone->int8 ?
		backbone_load_calibration(catalog, &backbone->key, &calibration, err) :
		0;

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
	int64_t damaged;
	int ret;

	ret = check_database(catalog, err);
	if (ret)
		return ret;
	ret = db_number(catalog, &damaged, err, "SELECT 1 FROM parts WHERE checksum != xxh3(data)");
	if (ret)
		return ret;
	if (damaged)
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
