// SPDX-License-Identifier: MIT
/* ndpipe status, check, gc and backup */
#include "catalog/care.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "command.h"
#include "daemon/status.h"

static int open_and_count(struct run *run, struct catalog_counts *counts, struct error *err)
{
	int ret = run_open_catalog(run, CATALOG_PEEK, err);

	ret = ret ?: catalog_count(run->catalog, counts, err);
	if (ret)
		return ret;
	if (!catalog_exists(run->catalog))
		log_note("there is no catalog in %s yet", catalog_folder(run->catalog));
	run->counts.photos = counts->photos;
	return 0;
}

int command_status(struct run *run, struct error *err)
{
	struct backbone usual = { .model = DEFAULT_MODEL };
	struct catalog_counts counts = { 0 };
	int64_t covered, stale = 0;
	json_t *heads = NULL;
	int ret;

	ret = open_and_count(run, &counts, err) ?: backbone_find_default(run->catalog, &usual, err);
	if (ret >= 0)
		ret = backbone_coverage(run->catalog, usual.id, &covered, &stale, err) ?:
			run_describe_heads(run, &usual, &heads, err);
	if (ret) {
		json_decref(heads);
		return ret;
	}
	return output_object(
		run->options.format,
		json_pack("{so so ss sI sI sI sI sI sI sI sI si so so?}", "state",
			  records_string(catalog_folder(run->catalog)), "model",
			  records_string(usual.model), "fit", fit_name(usual.fit), "photos",
			  (json_int_t)counts.photos, "distinct", (json_int_t)counts.distinct,
			  "stale", (json_int_t)stale, "skipped", (json_int_t)counts.failed,
			  "deleted", (json_int_t)counts.deleted, "taught",
			  (json_int_t)counts.taught, "bytes", (json_int_t)counts.bytes, "cursor",
			  (json_int_t)counts.sequence, "format", CATALOG_VERSION, "heads", heads,
			  "agent", status_ask(catalog_folder(run->catalog))),
		err);
}

int command_check(struct run *run, struct error *err)
{
	struct catalog_counts counts = { 0 };
	struct check_report report;
	bool sound;
	int ret;

	ret = open_and_count(run, &counts, err) ?: catalog_check(run->catalog, &report, err);
	if (ret)
		return ret;
	if (access(catalog_folder(run->catalog), F_OK))
		return error_errno(err, "%s", catalog_folder(run->catalog));
	sound = !report.damaged && !report.mended_headers;
	ret = output_object(run->options.format,
			    json_pack("{sb sI sI sI}", "ok", sound, "photos", (json_int_t)counts.photos,
				      "features", (json_int_t)report.features, "damaged", (json_int_t)report.damaged),
			    err) ?: output_flush(err);
	if (report.mended_headers)
		log_warning("mended the damaged header of %s file%s of features",
			    text_number(report.mended_headers), text_plural(report.mended_headers));
	if (report.damaged)
		log_warning(
			"dropped the damaged features of %s photo%s: the next 'ndpipe label' computes them again",
			text_number(report.damaged), text_plural(report.damaged));
	return ret ?: (sound ? EXIT_DONE : EXIT_FAILED);
}

int command_gc(struct run *run, struct error *err)
{
	struct catalog_counts before, after;
	struct gc_report report;
	int ret;

	ret = open_and_count(run, &before, err) ?: catalog_gc(run->catalog, &report, err);
	ret = ret ?: catalog_count(run->catalog, &after, err);
	if (ret)
		return ret;
	return output_object(run->options.format,
			     json_pack("{sI sI sI sI}", "photos_removed",
				       (json_int_t)report.contents, "models_removed",
				       (json_int_t)report.backbones, "bytes_freed",
				       (json_int_t)MAX(before.bytes - after.bytes, 0), "bytes",
				       (json_int_t)after.bytes),
			     err);
}

int command_backup(struct run *run, struct error *err)
{
	int ret;

	ret = run_resolve_paths(run, err)		 ?:
		run_open_catalog(run, CATALOG_PEEK, err) ?:
		catalog_backup(run->catalog, run->paths[0], err);
	if (!ret)
		log_note("copied the catalog to %s, which works as --state", run->paths[0]);
	return ret;
}
