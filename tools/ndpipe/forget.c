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
	struct error *err;
};

static int print_path(const char *path, bool shared)
{
	char *clean = text_clean(path, TEXT_TERMINAL);

	if (!clean)
		return -ENOMEM;
	printf("%s%s\n", clean, shared ? "  (another path has the same photo, and keeps it)" : "");
	free(clean);
	return 0;
}

static int print_record(const struct options *options, const char *path, bool shared)
{
	json_t *object = json_object();
	int ret = records_set_path(object, path, options->format == OUTPUT_CSV) ?:
			  json_object_update_new(object,
						 json_pack("{sb sb}", "deleted", !options->dry_run,
							   "shared", shared));

	if (!ret)
		ret = options->format == OUTPUT_CSV ?
			      records_write_csv(stdout, columns, object, NULL) :
			      records_write_json(stdout, object);
	json_decref(object);
	return ret;
}

static int report(void *context, const char *path, bool shared)
{
	struct forgetting *forgetting = context;
	const struct options *options = &forgetting->run->options;
	int ret = options->format == OUTPUT_TABLE ? print_path(path, shared) :
						    print_record(options, path, shared);

	forgetting->run->counts.photos++;
	return ret ? error_memory(forgetting->err) : 0;
}

int command_forget(struct run *run, struct error *err)
{
	struct forgetting forgetting = { .run = run, .err = err };
	uint64_t count;
	int ret;

	ret = run_resolve_paths(run, err) ?: run_open_catalog(run, CATALOG_PEEK, err);
	if (ret)
		return ret;
	if (run->options.format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	ret = catalog_forget(run->catalog, run->paths, run->options.arguments.count,
			     run->options.dry_run, report, &forgetting, err);
	if (ret)
		return error_wrap(err, ret, "not everything is erased yet, so run this again");

	fflush(stdout);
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
