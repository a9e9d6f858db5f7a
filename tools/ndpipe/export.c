// SPDX-License-Identifier: MIT
/* ndpipe export */
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/features.h"
#include "command.h"
#include "exchange/npy.h"

struct export
{
	struct run *run;
	struct error *err;
	const struct backbone *backbone;
	struct npy_writer matrix;
	float *features;
	bool damaged;
};

static int write_row(void *context, const struct photo *photo)
{
	struct export *export = context;
	struct run *run = export->run;
	struct row row;

	return view_row(&run->view, &row, photo, run->options.top, export->err) ?:
		       run_report_row(run, &row, export->err);
}

static int export_labels(struct export *export)
{
	struct run *run = export->run;

	if (run->options.since > run->cursor)
		return error_set(
			export->err, -ERANGE,
			"the cursor is ahead of this catalog: it comes from another, or this one was restored (export again without --since)");
	rows_begin(stdout, run->options.format);
	if (run->options.since < 0)
		return photos_visit_within(run->catalog, "/", write_row, export, export->err);
	return photos_visit_changed(run->catalog, run->options.since, write_row, export,
				    export->err);
}

static int write_features(void *context, const struct photo *photo)
{
	struct export *export = context;
	int ret;

	if (photo_problem(photo))
		return 0;
	ret = features_load(export->run->catalog, export->backbone, photo->content.id,
			    export->features, export->err);
	if (ret > 0)
		return npy_append(&export->matrix, export->features, export->err) ?:
			       write_row(export, photo);
	if (ret && ret != ERROR_DAMAGED_FEATURES)
		return ret;
	export->damaged |= !!ret;
	export->run->counts.photos++;
	export->run->counts.skipped++;
	return 0;
}

/* Of one backbone only, since features of different ones cannot be compared. */
static int export_features(struct export *export)
{
	struct run *run = export->run;
	struct error *err = export->err;
	int ret;

	if (!run->view.layer_count)
		return error_set(err, -ENOENT, "there are no features to export");
	export->backbone = &run->view.layers[0].backbone;
	export->features = calloc(export->backbone->feature_count, sizeof(float));
	if (!export->features)
		return error_memory(err);
	ret = npy_open(&export->matrix, run->options.features, export->backbone->feature_count,
		       err);
	if (!ret) {
		rows_begin(stdout, run->options.format);
		ret = photos_visit_within(run->catalog, "/", write_features, export, err) ?:
			      output_flush(err)						  ?:
			      npy_commit(&export->matrix, err);
	}
	npy_abandon(&export->matrix);
	free(export->features);
	if (ret || !run->counts.skipped)
		return ret;
	log_warning("left out %s photo%s without sound features from %s: run %s'ndpipe label'",
		    text_number(run->counts.skipped), text_plural(run->counts.skipped),
		    export->backbone->model, export->damaged ? "'ndpipe check', then " : "");
	return EXIT_SKIPPED;
}

int command_export(struct run *run, struct error *err)
{
	struct export export = { .run = run, .err = err };
	const struct options *options = &run->options;

	if (options->labels == !!options->features)
		return usage_error(err, "export needs one of --labels and --features FILE.npy");
	if (options->features && options->since >= 0)
		return usage_error(err, "--since goes with --labels only");
	return (options->features ? check_output_file(options->features, err) : 0) ?:
		       run_open_view(run, err)					   ?:
		       photos_cursor(run->catalog, &run->cursor, err)		   ?:
		       (options->labels ? export_labels(&export) : export_features(&export));
}
