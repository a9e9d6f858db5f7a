// SPDX-License-Identifier: MIT
/* Running the pipeline for a command: its bar, its Ctrl-C, and its figures for --stats. */
#include <math.h>
#include <signal.h>

#include "base/clock.h"
#include "base/energy.h"
#include "catalog/copies.h"
#include "catalog/crash_notes.h"
#include "source/file/file_source.h"
#include "source/file/patterns.h"
#include "command.h"
#include "terminal.h"

struct labelling {
	struct run_observer observer;
	struct progress progress;
	struct energy_meter energy;
};

static const int stop_signals[] = { SIGINT, SIGTERM, SIGHUP };
static atomic_bool stop;
static volatile sig_atomic_t stop_signal;

static void on_stop_signal(int number)
{
	stop_signal = number;
	stop = true;
	catalog_cancel_waits();
}

/*
 * With the handler, the first signal asks for a clean stop. A second one kills, which is safe too.
 */
static void handle_stop_signals(sighandler_t handler)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESETHAND | SA_RESTART },
			 earlier;

	for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++)
		if (!sigaction(stop_signals[i], NULL, &earlier) &&
		    earlier.sa_handler != SIG_IGN) /* nohup */
			sigaction(stop_signals[i], &action, NULL);
}

static int show_progress(struct run_observer *observer, const struct label_counts *counts,
			 struct error *err)
{
	struct labelling *labelling = container_of(observer, struct labelling, observer);
	int ret = output_flush(err);

	energy_joules(&labelling->energy);
	progress_show(&labelling->progress, "", counts->photos, counts->expected, "photos");
	return ret;
}

static double gpu_joules(const struct run *run)
{
	const struct gpu *gpu = labeller_gpu(run->labeller);

	return gpu ? gpu->operations->joules(gpu->device) : NAN;
}

int run_register_labeller(struct run *run, struct error *err)
{
	int ret = run_open_labeller(run, NULL, err);

	if (ret || (run->labeller->backbone.id && run->labeller->loaded.device))
		return ret;
	ret = labeller_use_device(run->labeller, &run->device, err);
	if (ret)
		return ret;
	return labeller_register(run->labeller, run->catalog, false, err);
}

static int prepare(struct run *run, const struct word_list *roots, struct error *err)
{
	int ret = run_open_labeller(run, NULL, err);

	if (!ret)
		ret = run_adapt(run, roots, err);
	if (!ret && !run->labeller->loaded.device)
		ret = labeller_use_device(run->labeller, &run->device, err);
	if (!ret)
		ret = run_open_catalog(run, CATALOG_CREATE, err);
	if (!ret)
		ret = labeller_register(run->labeller, run->catalog, false, err);
	if (ret)
		return ret;
	return crashes_arm(run->catalog, err);
}

/* It looks at every copy. A folder's scan always does so, to finish what a kill may have left. */
static int erase_unused_copies(struct run *run, const struct word_list *roots, struct error *err)
{
	bool due = run->whole_catalog || run->counts.deleted || run->counts.replaced;
	struct stamp stamp;
	int ret;

	for (size_t i = 0; !due && i < roots->count; i++)
		due = source_stat(local_source(), roots->words[i], &stamp) == -EISDIR;
	if (!due)
		return 0;
	ret = output_flush(err);
	if (ret)
		return ret;
	ret = copies_erase_unused(run->catalog, true, err);
	if (ret)
		error_prefix(err, "the copies of deleted photos are not erased yet");
	return ret;
}

int run_pipeline(struct run *run, const struct word_list *roots, row_report *report, void *context,
		 struct error *err)
{
	struct options *given = &run->options;
	struct labelling labelling = { .observer.progress = show_progress };
	struct label_options options = {
		.source = local_source(),
		.roots = roots->words,
		.root_count = roots->count,
		.whole_catalog = run->whole_catalog,
		.revives = run->ctx.revives,
		.threads = run_threads(run),
		.head = run->shown_head,
		.top = given->top,
		.copying = run->copying,
		.retry = given->retry,
		.file_size_limit = given->max_file_size,
		.limits = run_decode_limits(run),
		.stop = &stop,
		.observer = &labelling.observer,
		.report = report,
		.context = context,
		.estimate = terminal_is_interactive(),
	};
	double start, gpu_start;
	int ret = patterns_resolve(&given->filter, roots, err);

	if (ret)
		return ret == -EINVAL ? EXIT_USAGE : ret;
	options.filter = given->filter;
	ret = prepare(run, roots, err);
	if (ret)
		return ret;
	if (run->copying != COPYING_ONLY)
		loaded_model_announce(&run->labeller->loaded, options.threads);
	handle_stop_signals(on_stop_signal);
	start = clock_seconds();
	gpu_start = gpu_joules(run);
	energy_start(&labelling.energy, ENERGY_FOLDER);
	ret = label_run(run->catalog, run->labeller, &options, &run->counts, err);
	run->labelling_seconds = clock_seconds() - start;
	run->cpu_joules = energy_joules(&labelling.energy);
	run->gpu_joules = gpu_joules(run) - gpu_start;
	handle_stop_signals(SIG_DFL);
	run->signal = stop_signal;
	progress_hide();
	if (ret)
		return ret;
	return erase_unused_copies(run, roots, err);
}

/* The pipeline may have made the catalog, and loaded the model. */
static int label_in_context(struct catalog_context *ctx, const struct word_list *roots,
			    row_report *report, void *context, struct error *err)
{
	struct run *run = container_of(ctx, struct run, ctx);
	int ret = run_pipeline(run, roots, report, context, err);

	run_context(run);
	return ret;
}

struct catalog_context *run_context(struct run *run)
{
	run->ctx = (struct catalog_context){
		.catalog = run->catalog,
		.source = local_source(),
		.limits = run_decode_limits(run),
		.file_size_limit = run->options.max_file_size,
		.labeller = run->labeller,
		.revives = run->ctx.revives,
		.counts = run->counts,
		.label = label_in_context,
	};
	return &run->ctx;
}
