// SPDX-License-Identifier: MIT
#include "base/log.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

static log_sink *current_sink;

void log_set_sink(log_sink *sink)
{
	current_sink = sink;
}

void log_message(enum log_level level, const char *format, ...)
{
	char message[2 * PATH_MAX];
	va_list args;

	if (!current_sink)
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	current_sink(level, message);
}
