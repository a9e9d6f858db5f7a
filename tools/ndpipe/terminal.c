// SPDX-License-Identifier: MIT
#include "terminal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#define BAR_WIDTH 20
#define SAMPLE_SECONDS 0.5
#define AVERAGE_SECONDS 5.0
#define CLEAR_LINE "\r\033[K"

static bool interactive;
static bool bar_shown; /* under stderr's lock */

void progress_hide(void)
{
	flockfile(stderr);
	if (bar_shown)
		fputs(CLEAR_LINE, stderr);
	bar_shown = false;
	funlockfile(stderr);
}

static void print_message(enum log_level level, const char *message)
{
	char *clean = text_clean(message, TEXT_TERMINAL);

	flockfile(stderr);
	progress_hide();
	fprintf(stderr, "ndpipe: %s%s\n", log_prefix(level), clean ?: "out of memory");
	funlockfile(stderr);
	free(clean);
}

void terminal_start(void)
{
	interactive = isatty(STDERR_FILENO) && strcmp(getenv("TERM") ?: "", "dumb") != 0;
	log_set_sink(print_message);
}

bool terminal_is_interactive(void)
{
	return interactive;
}

/* Recent speed, since a run may pass from photos that it knows to photos that are new. */
static void update_rate(struct progress *progress, uint64_t done)
{
	double now = clock_seconds(), elapsed = now - progress->sample_time;

	if (progress->sample_time && (elapsed < SAMPLE_SECONDS || done == progress->sample))
		return;
	if (progress->sample_time) {
		double rate = (double)(done - progress->sample) / elapsed;
		bool changed = rate > 4 * progress->rate || rate < progress->rate / 4;

		progress->rate += (rate - progress->rate) *
			(changed ? 1 : fmin(elapsed / AVERAGE_SECONDS, 1));
	}
	progress->sample_time = now;
	progress->sample = done;
}

static void describe(FILE *line, const struct progress *progress, uint64_t done, uint64_t total,
		     const char *unit)
{
	uint64_t seconds;

	if (total) {
		for (uint64_t i = 0; i < BAR_WIDTH; i++)
			fprintf(line, "%s%c", i ? "" : "[",
				i < done * BAR_WIDTH / total ? '#' : '-');
		fputs("] ", line);
	}
	fputs(unit ? text_number(done) : bytes_text(done), line);
	if (total)
		fprintf(line, " of %s", unit ? text_number(total) : bytes_text(total));
	if (unit)
		fprintf(line, " %s", unit);
	if (progress->rate <= 0)
		return;
	if (unit)
		fprintf(line, ", %.1f/s", progress->rate);
	else
		fprintf(line, ", %s/s", bytes_text(progress->rate));
	if (!total)
		return;
	seconds = (uint64_t)ceil((double)(total - done) / progress->rate);
	if (seconds >= 3600)
		fprintf(line, ", %d h %d min left", (int)(seconds / 3600),
			(int)(seconds / 60 % 60));
	else
		fprintf(line, ", %d:%02d left", (int)(seconds / 60), (int)(seconds % 60));
}

void progress_show(struct progress *progress, const char *title, uint64_t done, uint64_t total,
		   const char *unit)
{
	struct winsize window = { 0 };
	char text[200] = "";
	FILE *line = interactive ? fmemopen(text, sizeof(text) - 1, "w") : NULL;

	if (!line)
		return;
	update_rate(progress, done);
	fputs(title, line);
	describe(line, progress, done, total ? MAX(total, done) : 0, unit);
	fclose(line);

	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	flockfile(stderr);
	fprintf(stderr, "\r%.*s\033[K", (window.ws_col ?: 80) - 1, text);
	bar_shown = true;
	funlockfile(stderr);
}

void progress_download(const char *name, uint64_t done, uint64_t total)
{
	static struct progress progress;
	static double next_time;
	double now = clock_seconds();

	if (total < MIB)
		return;
	if (!next_time)
		log_note("downloading %s (%s)", name, bytes_text(total));
	else if (now >= next_time && !interactive)
		log_note("%s of %s", bytes_text(done), bytes_text(total));
	if (now >= next_time) {
		progress_show(&progress, "", done, total, NULL);
		next_time = now + (interactive ? 0.1 : 10);
	}
	if (done == total) {
		progress_hide();
		progress = (struct progress){ 0 };
		next_time = 0;
	}
}

void progress_words(uint64_t done, uint64_t total)
{
	static struct progress progress;

	if (done < total)
		progress_show(&progress, "", done, total, "labels");
	else
		progress_hide();
}
