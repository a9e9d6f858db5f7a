// SPDX-License-Identifier: MIT
/* ndpipe label */
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/energy.h"
#include "base/text.h"
#include "base/thread.h"
#include "catalog/crashes.h"
#include "command.h"
#include "terminal.h"

struct labelling {
	struct run *run;
	struct progress progress;
	struct energy_meter energy;
	bool shares_terminal; /* rows and the bar */
};

static atomic_bool stop;
static volatile sig_atomic_t stop_signal;

static void on_stop_signal(int number)
{
	stop_signal = number;
	stop = true;
}

/* The first signal asks for a clean stop. A second one kills, which is safe too. */
static void catch_stop_signals(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction action = { .sa_handler = on_stop_signal,
				    .sa_flags = SA_RESETHAND | SA_RESTART },
			 earlier;

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (!sigaction(numbers[i], NULL, &earlier) &&
		    earlier.sa_handler != SIG_IGN) /* nohup */
			sigaction(numbers[i], &action, NULL);
}

static int report(void *context, const struct row *row, struct error *err)
{
	struct labelling *labelling = context;

	if (labelling->shares_terminal)
		progress_hide();
	return output_row(labelling->run->options.format, row, err);
}

static int idle(void *context, const struct label_counts *counts, struct error *err)
{
	struct labelling *labelling = context;
	int ret = output_flush(err);

	energy_joules(&labelling->energy);
	progress_show(&labelling->progress, "", counts->photos, counts->expected, "photos");
	return ret;
}

/* A mistyped path should fail at once, not after a model has been downloaded. */
static int check_some_path_exists(struct run *run, struct error *err)
{
	struct stat info;
	int64_t known = 0;
	int ret = 0;

	for (char **path = run->paths; !ret && !known && *path; path++) {
		if (!lstat(*path, &info) || errno != ENOENT)
			return 0;
		ret = photos_count_within(run->catalog, *path, &known, err);
	}
	return ret || known ? ret : error_code(err, -ENOENT, "%s", run->paths[0]);
}

static int check_head(const struct run *run, struct error *err)
{
	const char *head = run->options.head, *model = run->labeller->backbone.model;

	if (head && (!run->labeller->base.class_count || strcmp(head, BASE_HEAD) != 0))
		return error_set(err, -ENOENT, "%s has no head named '%s'", model, head);
	if (!run->labeller->base.class_count)
		log_note(
			"%s gives features but no labels: use 'search --like' or 'export --features'",
			model);
	return 0;
}

static void summarise(const struct label_counts *counts, double seconds)
{
	if (counts->other_files)
		log_note("passed over %s file%s of other kinds", text_number(counts->other_files),
			 text_plural(counts->other_files));
	if (counts->excluded)
		log_note("left out %s hidden, thumbnail or excluded item%s (see --include)",
			 text_number(counts->excluded), text_plural(counts->excluded));
	if (counts->deleted)
		log_note("noticed %s deleted photo%s", text_number(counts->deleted),
			 text_plural(counts->deleted));
	log_note("%s photo%s in %.1f s: %s computed, %s reused, %s skipped",
		 text_number(counts->photos), text_plural(counts->photos), seconds,
		 text_number(counts->computed), text_number(counts->reused),
		 text_number(counts->skipped));
}

static double gpu_joules(const struct run *run)
{
	const struct gpu *gpu = device_gpu(&run->device);

	return gpu ? gpu->operations->joules(gpu->device) : NAN;
}

static int label(struct run *run, struct error *err)
{
	const struct options *given = &run->options;
	struct labelling labelling = { .run = run, .shares_terminal = isatty(STDOUT_FILENO) };
	struct label_options options = {
		.access = &direct_access,
		.roots = run->paths,
		.root_count = given->arguments.count,
		.filter = given->filter,
		.threads = (int)given->threads ?: thread_cpu_count(),
		.top = given->top,
		.retry = given->retry,
		.file_size_limit = given->max_file_size,
		.limits = run_decode_limits(run),
		.stop = &stop,
		.report = report,
		.idle = idle,
		.context = &labelling,
		.estimate = terminal_is_interactive(),
	};
	double start = clock_seconds(), gpu_start = gpu_joules(run);
	int ret;

	device_announce(&run->device, run->labeller->backbone.model, options.threads);
	catch_stop_signals();
	rows_begin(stdout, given->format);
	energy_start(&labelling.energy, ENERGY_FOLDER);
	ret = label_run(run->catalog, run->labeller, &options, &run->counts, err);
	run->labelling_seconds = clock_seconds() - start;
	run->cpu_joules = energy_joules(&labelling.energy);
	run->gpu_joules = gpu_joules(run) - gpu_start;
	return ret;
}

int command_label(struct run *run, struct error *err)
{
	double start = clock_seconds();
	int ret;

	ret = run_resolve_paths(run, err)				      ?:
		      run_open_catalog(run, CATALOG_PEEK, err)		      ?:
		      check_some_path_exists(run, err)			      ?:
		      run_open_labeller(run, NULL, err)			      ?:
		      check_head(run, err)				      ?:
		      labeller_use_device(run->labeller, &run->device, err)   ?:
		      run_open_catalog(run, CATALOG_CREATE, err)	      ?:
		      labeller_enrol(run->labeller, run->catalog, false, err) ?:
		      crashes_arm(run->catalog, err)			      ?:
										label(run, err);
	run->signal = stop_signal;
	if (ret && ret != -ECANCELED)
		return ret;
	fflush(stdout);
	summarise(&run->counts, clock_seconds() - start);
	if (ret) {
		log_note("interrupted: run the same command again to carry on from here");
		return EXIT_FAILED;
	}
	return run->counts.unreachable ? EXIT_INCOMPLETE :
	       run->counts.skipped     ? EXIT_SKIPPED :
					 EXIT_DONE;
}
