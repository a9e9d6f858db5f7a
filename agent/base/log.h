/* SPDX-License-Identifier: MIT */
/*
 * Remarks that are not failures. Library code never prints: it hands them to the sink that
 * the program set before starting any thread. Any thread may log.
 */
#pragma once

#include "base/macros.h"

enum log_level {
	LOG_LEVEL_NOTE,
	LOG_LEVEL_WARNING,
	LOG_LEVEL_ERROR,
};

/* @message may hold any bytes of a user's file name; the sink makes it safe to show. */
typedef void log_sink(enum log_level level, const char *message);

static inline const char *log_prefix(enum log_level level)
{
	if (level == LOG_LEVEL_ERROR)
		return "error: ";
	return level == LOG_LEVEL_WARNING ? "warning: " : "";
}

void log_set_sink(log_sink *sink);
/* Have the calling thread's messages go to @listen instead, until this is called with NULL. */
typedef void log_listener(void *context, enum log_level level, const char *message);
void log_divert(log_listener *listen, void *context);

void log_message(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_note(...) log_message(LOG_LEVEL_NOTE, __VA_ARGS__)
#define log_warning(...) log_message(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_message(LOG_LEVEL_ERROR, __VA_ARGS__)
