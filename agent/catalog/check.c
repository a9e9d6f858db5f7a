// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "base/array.h"
#include "catalog/care.h"
#include "catalog/copies.h"
#include "catalog/db.h"
#include "catalog/features.h"
#include "catalog/versions.h"
#include "catalog/view.h"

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
		ret = error_set(err, -EUCLEAN, "%s", db_text(row, 0));
	db_stop(row);
	if (!ret)
		ret = db_number(catalog, &dangling, err,
				"SELECT count(*) FROM pragma_foreign_key_check");
	if (!ret)
		ret = db_number(
			catalog, &overrun, err,
			"SELECT count(*) FROM features JOIN backbones b ON b.id = backbone WHERE slot < 0 OR slot >= slots");
	if (!ret && (dangling || overrun))
		ret = error_set(err, -EUCLEAN, "some rows refer to things that are not there");
	if (ret == -EUCLEAN)
		error_prefix(err, "the catalog in %s cannot be mended; restore it from a backup",
			     catalog->folder);
	return ret;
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

static int check_calibration(struct catalog *catalog, const struct backbone *backbone,
			     struct error *err)
{
	struct bytes calibration = { 0 };
	int ret = backbone->int8 ?
		backbone_load_calibration(catalog, &backbone->key, &calibration, err) :
		0;

	bytes_release(&calibration);
	return MIN(ret, 0);
}

int catalog_check(struct catalog *catalog, struct check_report *report, struct error *err)
{
	struct backbone *backbones = NULL;
	size_t count = 0;
	int ret;

	*report = (struct check_report){ 0 };
	ret = check_database(catalog, err) ?: parts_verify(catalog, err);
	ret = ret ?: backbones_list(catalog, &backbones, &count, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = check_calibration(catalog, &backbones[i], err) ?:
			check_backbone(catalog, &backbones[i], report, err);
	free(backbones);
	return ret ?: copies_check(catalog, &report->copies, &report->damaged_copies, err);
}
