// SPDX-License-Identifier: MIT
/* Any bytes as a CSV of labels: whatever is not refused is fit to be stored. */
#include "tests/fuzz/fuzz.h"

#include "catalog/taught.h"
#include "exchange/lessons.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct lessons lessons = { "labels.csv" };
	struct error err = { 0 };
	size_t line = 1;
	int ret;

	ret = lessons_parse_csv(&lessons, (const char *)data, size, "/photos", &err);
	require(!ret || *err.message);
	for (size_t i = 0; i < lessons.count; i++) {
		const struct lesson *lesson = &lessons.items[i];

		require(lesson->path[0] == '/' && strlen(lesson->path) < PATH_MAX);
		require(!taught_check_label(lesson->label, &err));
		require(!lesson->head || !head_check_name(lesson->head, &err));
		require(lesson->line > line && lesson->line <= size);
		line = lesson->line;
	}
	lessons_release(&lessons);
	return 0;
}
