// SPDX-License-Identifier: MIT
#include "ops/export.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/features.h"
#include "catalog/taught_labels.h"

struct exporting {
	struct export *export;
	half *features; /* of the present photo, or NULL */
	label_item_report *report;
	void *context;
	struct error *err;
};

static int report_photo(void *context, const struct photo *photo)
{
	struct exporting *exporting = context;
	struct export *export = exporting->export;
	struct row row;

	return view_row(export->view, &row, photo, export->top, exporting->err) ?:
		export->report(export->context, &row, exporting->features, exporting->err);
}

int export_labels(struct export *export, int64_t since, struct error *err)
{
	struct exporting exporting = { export, .err = err };
	struct catalog *catalog = export->view->catalog;

	return since < 0 ? photos_visit_within(catalog, "/", report_photo, &exporting, err) :
			   photos_visit_changed(catalog, since, report_photo, &exporting, err);
}

static int report_features(void *context, const struct photo *photo)
{
	struct exporting *exporting = context;
	struct export *export = exporting->export;
	const struct backbone *backbone = &export->view->layers[0].backbone;
	const half *stored;
	int ret;

	if (photo_problem(photo))
		return 0;
	ret = features_read(export->view->catalog, backbone, photo->content.id, &stored,
			    exporting->err);
	if (ret > 0) {
		memcpy(exporting->features, stored, backbone->feature_count * sizeof(half));
		return report_photo(exporting, photo);
	}
	if (ret && ret != ERROR_DAMAGED_FEATURES)
		return ret;
	export->damaged |= !!ret;
	export->skipped++;
	return 0;
}

int export_features(struct export *export, struct error *err)
{
	const struct backbone *backbone = &export->view->layers[0].backbone;
	struct exporting exporting = { export, calloc(backbone->feature_count, sizeof(half)),
				       .err = err };
	int ret;

	if (!exporting.features)
		return error_memory(err);
	ret = photos_visit_within(export->view->catalog, "/", report_features, &exporting, err);
	free(exporting.features);
	if (!ret && export->skipped)
		log_warning(
			"left out %s photo%s without sound features from %s: run %s'ndpipe label'",
			text_number(export->skipped), text_plural(export->skipped), backbone->model,
			export->damaged ? "'ndpipe check', then " : "");
	return ret;
}

static int report_taught(void *context, const struct taught *taught)
{
	struct exporting *exporting = context;
	struct label_item label_item = {
		.path = taught->path,
		.label = taught->label,
		.group = taught->group,
		.head = taught->head,
		.negative = taught->negative,
		.flagged = taught->flagged,
		.deleted = taught->deleted,
		.digest = taught->digest,
	};

	return exporting->report(exporting->context, &label_item, exporting->err);
}

int export_taught(struct catalog *catalog, const char *head, label_item_report *report,
		  void *context, struct error *err)
{
	struct exporting exporting = { .report = report, .context = context, .err = err };

	return taught_visit(catalog, head, report_taught, &exporting, err);
}
