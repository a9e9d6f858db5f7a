// SPDX-License-Identifier: MIT
#include "command.h"

#include <stdlib.h>
#include <unistd.h>

#include "terminal.h"

#define SERVICE_STATE "/var/lib/ndpipe"

int run_find_state(const struct run *run, char folder[PATH_MAX], struct error *err)
{
	const char *chosen = run->options.state ?: getenv("NDPIPE_STATE");
	char base[PATH_MAX];

	if (chosen && *chosen)
		return path_format(folder, err, "%s", chosen);
	if (!access(SERVICE_STATE "/" CATALOG_DATABASE, F_OK))
		return path_format(folder, err, SERVICE_STATE);
	return path_from_environment(base, "XDG_STATE_HOME", ".local/state", err) ?:
		       path_format(folder, err, "%s/ndpipe", base);
}

int run_open_catalog(struct run *run, enum catalog_mode mode, struct error *err)
{
	char folder[PATH_MAX];

	if (run->catalog && catalog_exists(run->catalog))
		return 0;
	catalog_close(run->catalog);
	run->catalog = NULL;
	return run_find_state(run, folder, err) ?: catalog_open(&run->catalog, folder, mode, err);
}

int run_open_labeller(struct run *run, const char *model, struct error *err)
{
	struct model_choice choice = {
		.model = model ?: run->options.model,
		.fit = run->options.fit + 1,
		.progress = progress_download,
	};

	return run_open_catalog(run, CATALOG_PEEK, err) ?:
		       labeller_open(&run->labeller, run->catalog, &choice, err);
}

int run_open_view(struct run *run, struct error *err)
{
	bool chosen = run->options.model || run->options.fit >= 0;
	int ret;

	ret = (chosen ? run_open_labeller(run, NULL, err) : run_open_catalog(run, CATALOG_PEEK, err)) ?:
		      catalog_begin_read(run->catalog, err) ?:
							      view_open(&run->view, run->catalog,
				chosen ? &run->labeller->backbone.key : NULL, run->options.head,
									err);
	if (ret || run->view.layer_count)
		return ret;
	if (chosen)
		log_note(
			"the catalog has nothing from %s with this fit: run 'ndpipe label' with the same options",
			run->labeller->backbone.model);
	else
		log_note("the catalog in %s is empty: run 'ndpipe label FOLDER' first",
			 catalog_folder(run->catalog));
	return 0;
}

int run_resolve_paths(struct run *run, struct error *err)
{
	char path[PATH_MAX];

	run->paths = calloc(run->options.argument_count + 1, sizeof(*run->paths));
	if (!run->paths)
		return error_memory(err);
	for (size_t i = 0; i < run->options.argument_count; i++) {
		int ret = path_absolute(path, run->options.arguments[i], err);

		if (ret)
			return ret;
		run->paths[i] = strdup(path);
		if (!run->paths[i])
			return error_memory(err);
	}
	return 0;
}

struct decode_settings run_decode_limits(const struct run *run)
{
	return (struct decode_settings){
		.pixel_limit = run->options.max_pixels,
		.seconds_limit = (int)run->options.max_seconds,
	};
}

int run_report_row(void *context, const struct row *row, struct error *err)
{
	struct run *run = context;

	run->counts.photos++;
	run->counts.reused += !!row->model;
	return output_row(run->options.format, row, err);
}

void run_release(struct run *run)
{
	for (size_t i = 0; run->paths && run->paths[i]; i++)
		free(run->paths[i]);
	free(run->paths);
	view_close(&run->view);
	labeller_close(run->labeller);
	catalog_close(run->catalog);
	options_release(&run->options);
}
