// SPDX-License-Identifier: MIT
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Write "context: cause". The cause matters most, so a long context is what gets cut short. */
static void join(struct error *err, const char *cause, const char *format, va_list args)
{
	size_t cause_length = MIN(strlen(cause), sizeof(err->message) * 3 / 4);
	size_t length;

	vsnprintf(err->message, sizeof(err->message) - cause_length - 2, format, args);
	length = strlen(err->message);
	snprintf(err->message + length, sizeof(err->message) - length, ": %.*s", (int)cause_length,
		 cause);
}

void error_format(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);
}

void error_format_code(struct error *err, int code, const char *format, ...)
{
	char buffer[128];
	va_list args;

	va_start(args, format);
	join(err, strerror_r(-code, buffer, sizeof(buffer)), format, args);
	va_end(args);
}

void error_prefix(struct error *err, const char *format, ...)
{
	struct error cause = *err;
	va_list args;

	va_start(args, format);
	join(err, cause.message, format, args);
	va_end(args);
}
