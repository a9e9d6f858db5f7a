// SPDX-License-Identifier: MIT
/* ndpipe label */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "tools/ndpipe/command.h"
#include "tools/ndpipe/terminal.h"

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

int command_label(struct run *run, struct error *err)
{
	struct printing printing = { .run = run, .shares_terminal = isatty(STDOUT_FILENO) };
	double start = clock_seconds();
	int ret;

	run->ctx.revives = &(struct revival){ .only = NULL };
	ret = run_check_paths(run, err);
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
	return run_outcome(run, run->counts.skipped);
}
