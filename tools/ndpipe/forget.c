// SPDX-License-Identifier: MIT
/* ndpipe forget */
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/care.h"
#include "command.h"

static const char *const columns[] = { "path", "deleted", "shared", "path_base64", NULL };

struct forgetting {
	struct run *run;
	json_t *pupils;
	struct error *err;
};

static int note_pupil(void *context, const char *head, int version)
{
	struct forgetting *forgetting = context;

	return json_array_append_new(forgetting->pupils,
				     json_pack("{ss si}", "head", head, "version", version)) ?
		error_memory(forgetting->err) :
		0;
}

static int report(void *context, const char *path, bool shared)
{
	struct forgetting *forgetting = context;
	const struct options *options = &forgetting->run->options;
	json_t *object = json_object();
	char line[2 * PATH_MAX];
	int ret;

	snprintf(line, sizeof(line), "%s%s", path,
		 shared ? "  (another path has the same photo, and keeps it)" : "");
	ret = records_set_path(object, path, options->format == OUTPUT_CSV);
	if (!ret)
		ret = json_object_update_new(
			object,
			json_pack("{sb sb}", "deleted", !options->dry_run, "shared", shared));
	ret = ret ?: output_record(options->format, columns, object, line);
	json_decref(object);
	forgetting->run->counts.photos++;
	return ret ? error_memory(forgetting->err) : 0;
}

static void name_pupils(const json_t *pupils)
{
	for (size_t i = 0; i < json_array_size(pupils); i++) {
		const json_t *pupil = json_array_get(pupils, i);

		log_warning("version %d of the head '%s' learned from these photos",
			    (int)json_integer_value(json_object_get(pupil, "version")),
			    json_string_value(json_object_get(pupil, "head")));
	}
	if (json_array_size(pupils))
		log_note(
			"weights cannot forget: to be rid of those, run 'ndpipe train --force --head NAME' for each head and then 'ndpipe gc'");
}

int command_forget(struct run *run, struct error *err)
{
	struct forgetting forgetting = { run, json_array(), err };
	struct forget_visitor visitor = { note_pupil, report, &forgetting };
	uint64_t count;
	int ret;

	run->more_stats = json_pack("{so}", "heads", forgetting.pupils);
	if (!run->more_stats)
		return error_memory(err);
	ret = run_resolve_paths(run, err) ?: run_open_catalog(run, CATALOG_PEEK, err);
	if (ret)
		return ret;
	if (run->options.format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	ret = catalog_forget(run->catalog, run->paths, run->options.arguments.count,
			     run->options.dry_run, &visitor, err);
	if (ret)
		return error_wrap(err, ret, "not everything is erased yet, so run this again");

	fflush(stdout);
	name_pupils(forgetting.pupils);
	count = run->counts.photos;
	if (!count)
		log_warning(
			"the catalog in %s has no photo there; paths must be spelled as 'export --labels' shows them",
			catalog_folder(run->catalog));
	else if (run->options.dry_run)
		log_note("would forget %s path%s", text_number(count), text_plural(count));
	else
		log_note(
			"forgot %s path%s, former ones included; the files themselves and any backups are untouched",
			text_number(count), text_plural(count));
	return EXIT_DONE;
}
