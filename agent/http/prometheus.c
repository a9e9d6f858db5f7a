// SPDX-License-Identifier: MIT
#include "http/prometheus.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/text.h"

void prometheus_family(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP ndpipe_%s %s\n# TYPE ndpipe_%s %s\n", name, help, name, type);
}

static void write_quoted(FILE *out, const char *text)
{
	char *clean = text_clean(text, TEXT_CELL);

	fputc('"', out);
	for (const char *at = clean ?: ""; *at; at++) {
		if (*at == '"' || *at == '\\' || *at == '\n')
			fputc('\\', out);
		fputc(*at == '\n' ? 'n' : *at, out);
	}
	fputc('"', out);
	free(clean);
}

void prometheus_sample(FILE *out, const char *name, double value, ...)
{
	const char *label;
	va_list labels;
	int count = 0;

	fprintf(out, "ndpipe_%s", name);
	va_start(labels, value);
	while ((label = va_arg(labels, const char *))) {
		fprintf(out, "%c%s=", count++ ? ',' : '{', label);
		write_quoted(out, va_arg(labels, const char *));
	}
	va_end(labels);
	fprintf(out, "%s %.15g\n", count ? "}" : "", value);
}
