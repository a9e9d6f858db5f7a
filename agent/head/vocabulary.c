// SPDX-License-Identifier: MIT
#include "head/vocabulary.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/array.h"
#include "base/bytes.h"
#include "base/embed.h"
#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DEPTH_LIMIT 8
#define SYNONYMS_SIZE_LIMIT (2 * (size_t)LABEL_LENGTH_LIMIT)

EMBED(built_in_vocabulary, EMBEDDED_FILE("agent/head/vocabulary.txt"));

/* One line. Its name and parent point into the text. */
struct entry {
	const char *name, *parent; /* the parent may be NULL */
	struct bytes synonyms; /* as in struct class_name, but with no NUL */
	bool is_group;
};

struct entries {
	struct entry *all;
	size_t count;
};

const char *vocabulary_built_in(void)
{
	return built_in_vocabulary;
}

static struct entry *find_entry(const struct entries *entries, const char *name)
{
	for (size_t i = 0; i < entries->count; i++)
		if (text_same_words(entries->all[i].name, name))
			return &entries->all[i];
	return NULL;
}

static int check_line(const char *line, struct error *err)
{
	if (strlen(line) > LABEL_LENGTH_LIMIT)
		return error_set(err, -EINVAL, "it is over the limit of %s bytes",
				 text_number(LABEL_LENGTH_LIMIT));
	if (strchr(line, '\t'))
		return error_set(err, -EINVAL,
				 "it has a tab inside: put ',' before a synonym and '<' before the "
				 "parent");
	if (strpbrk(line, ";>"))
		return error_set(
			err, -EINVAL,
			"it has a '%c': put ',' before a synonym and '<' before the parent",
			*strpbrk(line, ";>"));
	while (*line)
		if (text_is_control(text_next(&line)))
			return error_set(err, -EINVAL, "it has a control character");
	return 0;
}

/* This cuts @line up. On failure too, the caller releases the synonyms. */
static int parse_entry(struct entry *entry, char *line, struct error *err)
{
	char *terms, *parent = line;

	entry->is_group = *line == '*';
	terms = strsep(&parent, "<") + entry->is_group;
	entry->parent = parent ? text_trim(parent) : NULL;
	if (entry->parent && (!*entry->parent || strpbrk(entry->parent, "<,")))
		return error_set(err, -EINVAL, "'<' must be followed by the name of one parent");
	while (terms) {
		const char *term = text_trim(strsep(&terms, ","));

		if (!entry->name && !*term)
			return error_set(err, -EINVAL, "it has no name");
		if (entry->name && *term)
			bytes_add(&entry->synonyms, ", ", strlen(", "));
		bytes_add(&entry->synonyms, term, strlen(term));
		entry->name = entry->name ?: term;
	}
	return entry->synonyms.failed ? error_memory(err) : 0;
}

/* Cut off any comment, and the quotes that a spreadsheet puts around a line with a comma. */
static char *trim_line(char *line)
{
	char *end;

	if (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		line += strlen(BYTE_ORDER_MARK);
	end = strstr(line, " #");
	if (end)
		*end = '\0';
	line = text_trim(line);
	end = *line == '"' ? strchr(line + 1, '"') : NULL;
	if (!end || end[1])
		return line;
	*end = '\0';
	return text_trim(line + 1);
}

/* @earlier gains the synonyms of @later, and any parent that it gives. */
static int merge_entry(struct entry *earlier, const struct entry *later, struct error *err)
{
	size_t name_size = strlen(later->name);

	bytes_add(&earlier->synonyms, later->synonyms.data + name_size,
		  later->synonyms.size - name_size);
	earlier->parent = later->parent ?: earlier->parent;
	earlier->is_group = later->is_group;
	if (earlier->synonyms.size > SYNONYMS_SIZE_LIMIT)
		return error_set(err, -EINVAL, "its synonyms are over the limit of %s bytes",
				 text_number(SYNONYMS_SIZE_LIMIT));
	return earlier->synonyms.failed ? error_memory(err) : 0;
}

static int add_line(struct entries *entries, char *line, struct error *err)
{
	struct entry entry = { 0 }, *slot;
	int ret;

	if (!*line || *line == '#')
		return 0;
	ret = check_line(line, err);
	if (!ret)
		ret = parse_entry(&entry, line, err);
	if (ret)
		goto out;
	slot = find_entry(entries, entry.name);
	if (slot) {
		ret = merge_entry(slot, &entry, err);
		goto out;
	}
	if (entries->count == VOCABULARY_ENTRY_LIMIT) {
		ret = error_set(err, -EINVAL, "a vocabulary can have %s labels and groups",
				text_number(VOCABULARY_ENTRY_LIMIT));
		goto out;
	}
	slot = array_append(entries->all, entries->count);
	if (slot) {
		*slot = entry;
		return 0;
	}
	ret = error_memory(err);
out:
	bytes_release(&entry.synonyms);
	return ret;
}

static int add_lines(struct entries *entries, char *text, struct error *err)
{
	for (size_t number = 1; *text; number++) {
		char *line = text, *end = text + strcspn(text, "\r\n"), quoted[64];
		int ret;

		text = end + (strncmp(end, "\r\n", 2) ? !!*end : 2);
		*end = '\0';
		line = trim_line(line);
		text_copy(quoted, line);
		ret = add_line(entries, line, err);
		if (ret)
			return error_wrap(err, ret, "line %zu ('%s')", number, quoted);
	}
	return 0;
}

/* A parent with no line of its own is a group. */
static int list_ancestors(struct bytes *list, const struct entries *entries,
			  const struct entry *entry, struct error *err)
{
	const char *name = entry->name;

	for (int depth = 0; entry && entry->parent; depth++) {
		const char *parent = entry->parent;

		if (depth == DEPTH_LIMIT)
			return error_set(err, -EINVAL,
					 "the parents of '%s' form a loop, or go over %d deep",
					 name, DEPTH_LIMIT);
		if (depth)
			bytes_add(list, ANCESTOR_SEPARATOR, strlen(ANCESTOR_SEPARATOR));
		entry = find_entry(entries, parent);
		if (entry)
			bytes_add(list, entry->synonyms.data, entry->synonyms.size);
		else
			bytes_add(list, parent, strlen(parent));
	}
	return 0;
}

static int name_class(struct class_name *class, const struct entries *entries,
		      const struct entry *entry, struct error *err)
{
	struct bytes ancestors = { 0 };
	int ret = list_ancestors(&ancestors, entries, entry, err);

	bytes_add(&ancestors, "", 1);
	*class = (struct class_name){
		.name = strdup(entry->name),
		.synonyms = strndup((const char *)entry->synonyms.data, entry->synonyms.size),
		.ancestors = (char *)ancestors.data,
	};
	if (!ret && (!class->name || !class->synonyms || ancestors.failed))
		return error_memory(err);
	return ret;
}

int vocabulary_parse(struct class_name **classes, size_t *count, const char *text,
		     struct error *err)
{
	struct entries entries = { 0 };
	char *copy;
	int ret;

	*classes = NULL;
	*count = 0;
	if (strlen(text) > VOCABULARY_SIZE_LIMIT)
		return error_set(err, -EINVAL, "it is over the limit of %zu MiB",
				 VOCABULARY_SIZE_LIMIT / MIB);
	copy = (char *)utf8proc_NFC((const utf8proc_uint8_t *)text);
	if (!copy)
		return error_set(err, -EINVAL, "it is not UTF-8 text: save it as UTF-8");
	ret = add_lines(&entries, copy, err);
	for (size_t i = 0; !ret && i < entries.count; i++) {
		struct class_name *class;

		if (entries.all[i].is_group)
			continue;
		class = array_append(*classes, *count);
		ret = class ? name_class(class, &entries, &entries.all[i], err) : error_memory(err);
	}
	for (size_t i = 0; i < entries.count; i++)
		bytes_release(&entries.all[i].synonyms);
	free(entries.all);
	free(copy);
	if (!ret && !*count)
		return error_set(err, -EINVAL, "it has no labels%s",
				 entries.count ? ", only groups, whose lines start with '*'" : "");
	return ret;
}
