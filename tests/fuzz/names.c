// SPDX-License-Identifier: MIT
/* Any bytes as a path, a pattern and a label: output stays valid, and harmless to a terminal. */
#include "tests/fuzz/fuzz.h"

#include "base/text.h"
#include "exchange/rows.h"
#include "source/file/patterns.h"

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

/*
 * Whatever else it is taken to mean, a pattern keeps its own meaning. No file is below this root.
 */
static void check_resolving(char *text)
{
	struct word_list roots = { .words = (char *[]){ "/dev/null/[photos]" }, .count = 1 };
	struct filter filter = { 0 };
	struct error err;

	if (*text && !setting_list(&filter.excluded, &(struct setting){ 0 }, text, &err)) {
		if (patterns_resolve(&filter, &roots, &err))
			require(strstr(err.message, "cannot use an exclusion: ") == err.message);
		require(word_list_has(&filter.excluded, text));
		filter_excludes(&filter, "/photos/Priv\xc3\xa9/a.jpg", false);
	}
	free(filter.excluded.words);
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
	check_resolving(text);
	if (!path_absolute(path, text, &err))
		require(path[0] == '/' && !strstr(path, "/../") && !strstr(path, "//"));
	free(text);
	return 0;
}
