// SPDX-License-Identifier: MIT
/* ndpipe export */
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/features.h"
#include "catalog/taught.h"
#include "command.h"
#include "exchange/npy.h"

struct exporting {
	struct run *run;
	struct error *err;
	const struct backbone *backbone;
	struct npy_writer matrix;
	float *features;
	bool damaged;
};

static int write_row(void *context, const struct photo *photo)
{
	struct exporting *exporting = context;
	struct run *run = exporting->run;
	struct row row;

	return view_row(&run->view, &row, photo, run->options.top, exporting->err) ?:
		run_report_row(run, &row, exporting->err);
}

static int export_labels(struct exporting *exporting)
{
	struct run *run = exporting->run;

	if (run->options.since > run->cursor)
		return error_set(
			exporting->err, -ERANGE,
			"the cursor is ahead of this catalog: it comes from another, or this one was restored (export again without --since)");
	rows_begin(stdout, run->options.format);
	if (run->options.since < 0)
		return photos_visit_within(run->catalog, "/", write_row, exporting, exporting->err);
	return photos_visit_changed(run->catalog, run->options.since, write_row, exporting,
				    exporting->err);
}

static int write_features(void *context, const struct photo *photo)
{
	struct exporting *exporting = context;
	int ret;

	if (photo_problem(photo))
		return 0;
	ret = features_load(exporting->run->catalog, exporting->backbone, photo->content.id,
			    exporting->features, exporting->err);
	if (ret > 0)
		return npy_append(&exporting->matrix, exporting->features, exporting->err) ?:
			write_row(exporting, photo);
	if (ret && ret != ERROR_DAMAGED_FEATURES)
		return ret;
	exporting->damaged |= !!ret;
	exporting->run->counts.photos++;
	exporting->run->counts.skipped++;
	return 0;
}

/* Of one backbone only, since features of different ones cannot be compared. */
static int export_features(struct exporting *exporting)
{
	struct run *run = exporting->run;
	struct error *err = exporting->err;
	int ret;

	if (!run->view.layer_count)
		return error_set(err, -ENOENT, "there are no features to export");
	exporting->backbone = &run->view.layers[0].backbone;
	exporting->features = calloc(exporting->backbone->feature_count, sizeof(float));
	if (!exporting->features)
		return error_memory(err);
	ret = npy_open(&exporting->matrix, run->options.features,
		       exporting->backbone->feature_count, err);
	if (!ret) {
		rows_begin(stdout, run->options.format);
		ret = photos_visit_within(run->catalog, "/", write_features, exporting, err) ?:
			output_flush(err)						     ?:
			npy_commit(&exporting->matrix, err);
	}
	npy_abandon(&exporting->matrix);
	free(exporting->features);
	if (ret || !run->counts.skipped)
		return ret;
	log_warning("left out %s photo%s without sound features from %s: run %s'ndpipe label'",
		    text_number(run->counts.skipped), text_plural(run->counts.skipped),
		    exporting->backbone->model, exporting->damaged ? "'ndpipe check', then " : "");
	return EXIT_SKIPPED;
}

static const char *const taught_columns[] = { "path",	"label",       "group",
					      "head",	"negative",    "flagged",
					      "sha256", "path_base64", NULL };

static int write_taught(void *context, const struct taught *taught)
{
	struct exporting *exporting = context;
	enum output_format format =
		exporting->run->options.format == OUTPUT_JSONL ? OUTPUT_JSONL : OUTPUT_CSV;
	json_t *object = json_object();
	char hex[DIGEST_HEX_SIZE];
	int ret = records_set_path(object, taught->path, format == OUTPUT_CSV) ?:
		json_object_update_new(
			object,
			json_pack("{so so* ss sb sb ss}", "label", records_string(taught->label),
				  "group", taught->group ? records_string(taught->group) : NULL,
				  "head", taught->head, "negative", taught->negative, "flagged",
				  taught->flagged, "sha256", digest_to_hex(&taught->digest, hex)));

	ret = ret ?: output_record(format, taught_columns, object, NULL);
	json_decref(object);
	exporting->run->counts.photos++;
	return ret ? error_memory(exporting->err) : 0;
}

static int export_taught(struct exporting *exporting)
{
	if (exporting->run->options.format != OUTPUT_JSONL)
		records_write_csv_header(stdout, taught_columns);
	return taught_visit(exporting->run->catalog, exporting->run->options.head, write_taught,
			    exporting, exporting->err);
}

int command_export(struct run *run, struct error *err)
{
	struct exporting exporting = { .run = run, .err = err };
	const struct options *options = &run->options;
	int ret;

	if (options->labels + !!options->features + options->taught + options->sidecars != 1)
		return usage_error(
			err,
			"export needs one of --labels, --features FILE.npy, --taught and --xmp");
	if (!options->labels && options->since >= 0)
		return usage_error(err, "--since goes with --labels only");
	if (!options->sidecars && (options->dry_run || !isnan(options->min_score)))
		return usage_error(err, "--dry-run and --min-score go with --xmp only");
	ret = (options->features ? check_output_file(options->features, err) : 0) ?:
		run_open_view(run, err)						  ?:
		photos_cursor(run->catalog, &run->cursor, err);
	if (ret || options->sidecars)
		return ret ?: export_sidecars(run, err);
	return options->labels	? export_labels(&exporting) :
		options->taught ? export_taught(&exporting) :
				  export_features(&exporting);
}
