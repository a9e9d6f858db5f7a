// SPDX-License-Identifier: MIT
/* Any bytes as a path, a pattern and a label: output stays valid, and harmless to a terminal. */
#include "tests/fuzz/fuzz.h"

#include "base/text.h"
#include "exchange/rows.h"
#include "source/filter.h"

static void check_output(const struct row *row, enum output_format format)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	require(!rows_write(out, format, row) && !fclose(out));
	for (const char *at = text; *at;) {
		uint32_t character = text_next(&at);

		require(character != TEXT_INVALID);
		require(!text_is_control(character) || character == '\n' || character == '\t');
	}
	if (format == OUTPUT_JSONL) {
		json_t *parsed = json_loads(text, 0, NULL);

		require(json_object_get(parsed, "path_base64") ||
			!strcmp(json_string_value(json_object_get(parsed, "path")) ?: "",
				row->photo->path));
		json_decref(parsed);
	}
	free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size), path[PATH_MAX];
	struct photo photo = { .path = text };
	struct row row = { &photo, text, &(struct row_label){ "custom", text }, 1 };
	struct filter filter = { .excluded = { &text, 1 } };
	struct error err;

	for (enum output_format format = OUTPUT_TABLE; format <= OUTPUT_CSV; format++)
		check_output(&row, format);
	require(text_same_words(text, text));
	filter_excludes(&filter, "/photos/2019/a.jpg", false);
	if (!path_absolute(path, text, &err))
		require(path[0] == '/' && !strstr(path, "/../") && !strstr(path, "//"));
	free(text);
	return 0;
}
