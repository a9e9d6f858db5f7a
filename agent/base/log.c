// SPDX-License-Identifier: MIT
#include "base/log.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

static log_sink *current_sink;
static _Thread_local log_listener *listener;
static _Thread_local void *listener_context;

void log_divert(log_listener *listen, void *context)
{
	listener = listen;
	listener_context = context;
}

void log_set_sink(log_sink *sink)
{
	current_sink = sink;
}

void log_message(enum log_level level, const char *format, ...)
{
	char message[2 * PATH_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	if (listener)
		listener(listener_context, level, message);
	else if (current_sink)
		current_sink(level, message);
}
