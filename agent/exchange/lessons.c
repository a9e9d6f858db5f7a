// SPDX-License-Identifier: MIT
#include "exchange/lessons.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/file.h"
#include "base/log.h"
#include "catalog/taught.h"

#define CSV_SIZE_LIMIT (1024 * MIB)

void lessons_refuse(struct lessons *lessons, const struct lesson *lesson, const char *reason)
{
	const char *path = lesson->path ?: "";

	lessons->refused++;
	if (lesson->line)
		log_warning("%s, line %zu: %s%s%s", lessons->source, lesson->line, path,
			    *path ? ": " : "", reason);
	else
		log_warning("%s: %s", path, reason);
}

int lessons_add(struct lessons *lessons, const struct lesson *lesson, struct error *err)
{
	struct lesson copy = *lesson, *slot;
	const char **strings[] = { &copy.path, &copy.label, &copy.group, &copy.head, &copy.host };
	size_t size = 0;
	char *at;

	if (taught_check_label(lesson->label, err) ||
	    (lesson->head && head_check_name(lesson->head, err))) {
		lessons_refuse(lessons, lesson, err->message);
		return 0;
	}
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
		size += strlen(*strings[i] ?: "") + 1;
	copy.text = malloc(size);
	slot = copy.text ? array_append(lessons->items, lessons->count) : NULL;
	if (!slot) {
		free(copy.text);
		return error_memory(err);
	}
	at = copy.text;
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++) {
		char *end = *strings[i] ? stpcpy(at, *strings[i]) + 1 : at;

		*strings[i] = end > at ? at : NULL;
		at = end;
	}
	*slot = copy;
	return 0;
}

int lessons_load_csv(struct lessons *lessons, const char *file, struct error *err)
{
	char folder[PATH_MAX], *data;
	size_t size;
	int ret = path_absolute(folder, file, err) ?:
		file_load(file, CSV_SIZE_LIMIT, &data, &size, err);

	if (ret)
		return ret;
	path_to_parent(folder);
	lessons->source = file;
	ret = lessons_parse_csv(lessons, data, size, folder, err);
	free(data);
	if (!ret && !lessons->count && !lessons->refused)
		log_warning("%s has no rows below its header", file);
	return ret ? error_wrap(err, ret, "%s", file) : 0;
}

void lessons_release(struct lessons *lessons)
{
	for (size_t i = 0; i < lessons->count; i++)
		free(lessons->items[i].text);
	free(lessons->items);
}
