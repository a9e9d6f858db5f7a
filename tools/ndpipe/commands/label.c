// SPDX-License-Identifier: MIT
/* ndpipe label */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "cluster/version_registry.h"
#include "ops/train.h"
#include "tools/ndpipe/command.h"
#include "tools/ndpipe/terminal.h"
#include "train/drift.h"

struct printing {
	struct run *run;
	bool shares_terminal; /* rows and the bar */
};

/* The header waits for the first row, so that a run that cannot start prints nothing. */
static int report(void *context, const struct row *row, struct error *err)
{
	struct printing *printing = context;

	if (printing->shares_terminal)
		progress_hide();
	run_begin_rows(printing->run);
	return output_row(printing->run->options.format, row, NULL, err);
}

static int check_head(struct run *run, struct error *err)
{
	const char *head = run->options.head, *model = run->labeller->backbone.model;
	bool has_base = run->labeller->base.class_count || model_has_text(run->labeller->model),
	     found = !head || (has_base && !strcmp(head, BASE_HEAD));
	struct head_state *head_states;
	size_t count;
	int ret = head_states_list(run->catalog, &head_states, &count, err);

	for (size_t i = 0; !found && i < count; i++)
		found = !strcmp(head_states[i].head, head);
	free(head_states);
	if (!ret && !found)
		return error_set(err, -ENOENT, "%s has no head named '%s'", model, head);
	if (!has_base && !count)
		log_note("%s gives features but no labels: use 'teach', 'search --like' or 'export "
			 "--features'",
			 model);
	run->shown_head = head;
	return ret;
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
	if (counts->copies_read)
		log_note("read the compact copies of %s photo%s, and not the originals",
			 text_number(counts->copies_read), text_plural(counts->copies_read));
	log_note("%s photo%s in %.1f s: %s computed, %s reused, %s skipped",
		 text_number(counts->photos), text_plural(counts->photos), seconds,
		 text_number(counts->computed), text_number(counts->reused),
		 text_number(counts->skipped));
}

/* Named paths bring forgotten photos back. The catalog's own have passed its exclusions already. */
static int choose_photos(struct run *run, struct error *err)
{
	const struct filter *filter = &run->options.filter;
	int64_t count;
	int ret = run_check_paths(run, err);

	if (ret || run->paths.count)
		return ret;
	if (filter->excluded.count || filter->included.count)
		return usage_error(err, "--exclude and --include go with a PATH");
	ret = photos_count_within(run->catalog, "/", &count, err);
	if (!ret && !count)
		return usage_error(err, "label needs PATH..., as the catalog in %s has no photos",
				   catalog_folder(run->catalog));
	run->whole_catalog = true;
	run->ctx.revives = NULL;
	return ret;
}

/* A head that cannot be trained yet is no failure, since its old labels go on serving. */
static int train_for_new_model(struct run *run, const struct backbone *backbone, const char *head,
			       struct error *err)
{
	struct train_options options = {
		.head = head,
		.reason = "a new model",
		.memory = DEFAULT_TRAINING_MEMORY,
		.publish = true,
		.patient = true,
		.pool.threads = run_threads(run),
		.ctx = run_context(run),
	};
	struct train_report report;
	int ret = train_head_here(&report, backbone, &options, err);
	const struct training *training = &report.head_version.training;

	if (!ret && report.published)
		log_note("trained the head '%s' again for the new model: version %d, on %s "
			 "example%s",
			 head, report.head_version.stored.version, text_number(training->examples),
			 text_plural(training->examples));
	else if (!ret)
		log_warning("version %d of the head '%s' is not published: %s",
			    report.head_version.stored.version, head, report.objection.message);
	train_report_release(&report);
	if (ret != -EAGAIN && ret != -ENODATA)
		return ret ? error_wrap(err, ret, "cannot train the head '%s' again", head) : 0;
	log_warning("the head '%s' keeps its old labels: %s", head, err->message);
	return 0;
}

/* Relabelling is a step of its own, so that a run that was cut short after training is finished. */
static int update_head(struct run *run, const struct backbone *backbone,
		       const struct head_state *state, struct error *err)
{
	struct stored_head serving = { 0 };
	struct head_progress progress = { 0 };
	int64_t stale = 0;
	int ret = catalog_begin_read(run->catalog, err);

	if (!ret)
		ret = head_progress_find(&progress, run->catalog, backbone, state, err);
	ret = catalog_end(run->catalog, ret, err);
	if (!ret && !progress.latest.number && state->last_version)
		ret = train_for_new_model(run, backbone, state->head, err);
	if (!ret)
		ret = head_find(run->catalog, &serving, backbone->id, state->head, 0, err);
	if (ret > 0)
		ret = predictions_count_missing(run->catalog, backbone->id, &serving, &stale, err);
	stored_head_release(&serving);
	if (ret || !stale)
		return ret;
	return run_relabel(run, backbone, state->head, err);
}

/* The rest of a move to a new model. In a cluster the tuner does it. */
static int update_heads(struct run *run, struct error *err)
{
	struct label_counts labelled = run->counts;
	struct head_state *states;
	struct backbone usual;
	size_t count;
	int ret = backbone_find_default(run->catalog, &usual, err);

	if (ret <= 0)
		return ret;
	if (usual.id != run->labeller->backbone.id) {
		log_note("the default is still %s: run 'ndpipe model use' with these options to "
			 "change "
			 "it, and then 'ndpipe label', which reuses these features",
			 usual.model);
		return 0;
	}
	ret = registry_is_kept(run->catalog, err);
	if (ret)
		return MIN(ret, 0);
	ret = head_states_list(run->catalog, &states, &count, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = update_head(run, &usual, &states[i], err);
	free(states);
	run->counts = labelled;
	return ret;
}

int command_label(struct run *run, struct error *err)
{
	struct printing printing = { .run = run, .shares_terminal = isatty(STDOUT_FILENO) };
	double start = clock_seconds();
	int ret;

	run->ctx.revives = &(struct revival){ .only = NULL };
	ret = choose_photos(run, err);
	if (!ret)
		ret = run_open_labeller(run, NULL, err);
	if (!ret)
		ret = check_head(run, err);
	if (!ret)
		ret = run_pipeline(run, &run->paths, report, &printing, err);
	if (ret && ret != -ECANCELED)
		return ret;
	run_begin_rows(run);
	fflush(stdout);
	summarise(&run->counts, clock_seconds() - start);
	if (ret) {
		log_note("interrupted: run the same command again to carry on from here");
		return EXIT_FAILED;
	}
	if (run->whole_catalog)
		ret = update_heads(run, err);
	if (ret)
		return ret;
	return run_outcome(run, run->counts.skipped);
}
