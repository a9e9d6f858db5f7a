// SPDX-License-Identifier: MIT
#include "exchange/records.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/encoding/base64.h"
#include "base/text.h"

#define JSON_FLAGS (JSON_ENCODE_ANY | JSON_REAL_PRECISION(6))

json_t *records_string(const char *text)
{
	char *clean = text_clean(text, TEXT_UTF8);
	json_t *string = json_string_nocheck(clean);

	free(clean);
	return string;
}

int records_set_path(json_t *object, const char *path, bool in_cell)
{
	char *shown = text_clean(path, in_cell ? TEXT_CELL : TEXT_UTF8);
	int failed = json_object_set_new(object, "path", json_string_nocheck(shown));

	if (!failed && strcmp(shown, path) != 0)
		failed = json_object_set_new(object, "path_base64",
					     base64_encode(path, strlen(path)));
	free(shown);
	return failed ? -ENOMEM : 0;
}

/* JSON itself escapes only the control characters below the space. */
int records_write_json(FILE *out, const json_t *object)
{
	char *line = json_dumps(object, JSON_FLAGS);
	const char *written = line;

	if (!line)
		return -ENOMEM;
	for (const char *at = line; *at;) {
		const char *start = at;
		uint32_t character = (uint8_t)*at < 0x7f ? (uint8_t)*at++ : text_next(&at);

		if (character >= 0x7f && text_is_control(character)) {
			fprintf(out, "%.*s\\u%04x", (int)(start - written), written, character);
			written = at;
		}
	}
	fputs(written, out);
	fputc('\n', out);
	free(line);
	return 0;
}

/* With apostrophes in front it counts too, so that a reader can always take ours off again. */
bool records_is_formula(const char *text)
{
	return strchr("=+-@\t\n", text[strspn(text, " '")] ?: ' ');
}

static void write_cell(FILE *out, const char *text, bool is_text)
{
	bool formula = is_text && records_is_formula(text);
	/* Some spreadsheets split on semicolons and tabs too. */
	bool quoted =
		formula || strpbrk(text, ",;\t\"\n") || (*text && text[strlen(text) - 1] == ' ');

	fputs(quoted ? "\"" : "", out);
	fputs(formula ? "'" : "", out);
	for (; *text; text++) {
		if (*text == '"')
			fputc('"', out);
		fputc(*text, out);
	}
	fputs(quoted ? "\"" : "", out);
}

void records_write_csv_header(FILE *out, const char *const *columns)
{
	for (; *columns; columns++)
		fprintf(out, "%s%c", *columns, columns[1] ? ',' : '\n');
}

int records_write_csv(FILE *out, const char *const *columns, const json_t *first,
		      const json_t *second)
{
	for (; *columns; columns++) {
		const json_t *value =
			json_object_get(first, *columns) ?: json_object_get(second, *columns);

		if (value && !json_is_null(value)) {
			char *text = json_is_string(value) ?
				text_clean(json_string_value(value), TEXT_CELL) :
				json_dumps(value, JSON_FLAGS | JSON_ENSURE_ASCII);

			if (!text)
				return -ENOMEM;
			write_cell(out, text, json_is_string(value));
			free(text);
		}
		fputc(columns[1] ? ',' : '\n', out);
	}
	return 0;
}
