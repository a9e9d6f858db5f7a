// SPDX-License-Identifier: MIT
#include "exchange/lessons.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "catalog/taught.h"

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
	const char **strings[] = { &copy.path, &copy.label, &copy.group, &copy.head };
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

void lessons_release(struct lessons *lessons)
{
	for (size_t i = 0; i < lessons->count; i++)
		free(lessons->items[i].text);
	free(lessons->items);
}
