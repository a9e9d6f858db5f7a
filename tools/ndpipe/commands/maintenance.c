// SPDX-License-Identifier: MIT
/* ndpipe check, gc and backup */
#include "catalog/maintenance/maintenance.h"

#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "tools/ndpipe/command.h"

static int open_and_count(struct run *run, struct catalog_counts *counts, struct error *err)
{
	int ret = run_open_catalog(run, CATALOG_PEEK, err);

	if (ret)
		return ret;
	if (!catalog_exists(run->catalog))
		log_note("there is no catalog in %s yet", catalog_folder(run->catalog));
	ret = catalog_count(run->catalog, counts, err);
	if (!ret)
		run->counts.photos = counts->photos;
	return ret;
}

int command_check(struct run *run, struct error *err)
{
	struct catalog_counts counts = { 0 };
	struct check_report report;
	bool sound;
	int ret;

	ret = open_and_count(run, &counts, err);
	if (!ret)
		ret = catalog_check(run->catalog, &report, err);
	if (ret)
		return ret;
	if (access(catalog_folder(run->catalog), F_OK))
		return error_errno(err, "%s", catalog_folder(run->catalog));
	sound = !report.damaged && !report.mended_headers && !report.damaged_copies;
	ret = output_object(
		run->options.format,
		json_pack("{sb sI sI sI sI sI}", "ok", sound, "photos", (json_int_t)counts.photos,
			  "features", (json_int_t)report.features, "damaged",
			  (json_int_t)report.damaged, "copies", (json_int_t)report.copies,
			  "damaged_copies", (json_int_t)report.damaged_copies),
		err);
	if (report.mended_headers)
		log_warning("mended the damaged header of %s file%s of features",
			    text_number(report.mended_headers), text_plural(report.mended_headers));
	if (report.damaged)
		log_warning("dropped the damaged features of %s photo%s: the next 'ndpipe label' "
			    "computes them again",
			    text_number(report.damaged), text_plural(report.damaged));
	if (report.damaged_copies)
		log_warning("dropped the damaged copies of %s photo%s: 'ndpipe compact build' "
			    "makes them again",
			    text_number(report.damaged_copies), text_plural(report.damaged_copies));
	if (ret)
		return ret;
	return sound ? EXIT_DONE : EXIT_FAILED;
}

int command_gc(struct run *run, struct error *err)
{
	struct catalog_counts before, after;
	struct gc_report report;
	int ret;

	ret = open_and_count(run, &before, err);
	if (!ret)
		ret = catalog_gc(run->catalog, &report, err);
	if (!ret)
		ret = catalog_count(run->catalog, &after, err);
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

	ret = run_resolve_paths(run, err);
	if (!ret)
		ret = run_open_catalog(run, CATALOG_PEEK, err);
	if (!ret)
		ret = catalog_backup(run->catalog, run->paths.words[0], err);
	if (!ret)
		log_note("copied the catalog to %s and verified the copy, which works as --state",
			 run->paths.words[0]);
	return ret;
}
