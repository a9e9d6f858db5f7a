/* SPDX-License-Identifier: MIT */
/* Standard error: messages, and a progress bar that keeps out of their way. Any thread may call. */
#pragma once

#include "base/log.h"
#include "base/size_text.h"

/* Make this the log's sink. */
void terminal_start(void);
bool terminal_is_interactive(void);

/* Starts zeroed. */
struct progress {
	double sample_time, rate; /* a running average, in units a second */
	uint64_t sample;
};

/* Draw the bar, on a terminal only. @total is 0 if unknown; a @unit of NULL means bytes. */
void progress_show(struct progress *progress, const char *title, uint64_t done, uint64_t total,
		   const char *unit);
void progress_hide(void);

/* A download_progress. */
void progress_download(const char *name, uint64_t done, uint64_t total);

/* A word_progress. */
void progress_words(uint64_t done, uint64_t total);
