// SPDX-License-Identifier: MIT
#include "exchange/keywords.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/bytes.h"
#include "base/text.h"

#define PREFIX_LIMIT 64

/* No field can escape its separator, so inside a name that is written as a look-alike. */
#define SLASH_IN_NAME "\u2215"
#define BAR_IN_NAME "\u2223"

/* Programs that copy keywords from one field to another do not always change the separator. */
#define ANY_SEPARATOR "/|"

static char separator_of(enum keyword_field field)
{
	if (field == FIELD_DIGIKAM || field == FIELD_OTHER_SLASHES)
		return '/';
	return field == FIELD_LIGHTROOM || field == FIELD_OTHER_BARS ? '|' : '\0';
}

static bool is_flat(const struct keyword *keyword)
{
	return !separator_of(keyword->field);
}

static void add_string(struct bytes *out, const char *text)
{
	bytes_add(out, text, strlen(text));
}

static char *finish_string(struct bytes *out)
{
	bytes_add(out, "", 1);
	if (out->failed)
		bytes_release(out);
	return (char *)out->data;
}

/* A copy that XML can hold and gives back unchanged, or NULL. */
static char *clean(const char *text)
{
	struct bytes out = { 0 };
	char *all, *trimmed;

	while (*text) {
		const char *start = text;
		uint32_t character = text_next(&text);

		if (character < ' ' || character == 0x7f)
			add_string(&out, " ");
		else if (character == TEXT_INVALID || character == 0xfffe || character == 0xffff)
			add_string(&out, "\ufffd");
		else
			bytes_add(&out, start, text - start);
	}
	all = finish_string(&out);
	if (!all)
		return NULL;
	trimmed = text_trim(all);
	return memmove(all, trimmed, strlen(trimmed) + 1);
}

static char *to_path(const char *text, char separator)
{
	struct bytes out = { 0 };

	while (*text) {
		bool slash = !strncmp(text, SLASH_IN_NAME, strlen(SLASH_IN_NAME));

		if (slash || !strncmp(text, BAR_IN_NAME, strlen(BAR_IN_NAME))) {
			add_string(&out, slash ? "/" : "|");
			text += strlen(slash ? SLASH_IN_NAME : BAR_IN_NAME);
		} else {
			bytes_add(&out, *text == separator ? KEYWORD_LEVEL : text, 1);
			text++;
		}
	}
	return finish_string(&out);
}

/* Add @path with @separator between its levels, and look-alikes for those of @reserved in them. */
static void add_path(struct bytes *out, const char *path, char separator, const char *reserved)
{
	for (; *path; path++) {
		if (strchr(reserved, *path))
			add_string(out, *path == '/' ? SLASH_IN_NAME : BAR_IN_NAME);
		else
			bytes_add(out, *path == *KEYWORD_LEVEL ? &separator : path, 1);
	}
}

/* digiKam turns a bar in its own field into a level of Lightroom's, but not the reverse. */
static const char *reserved_in(enum keyword_field field)
{
	return field == FIELD_LIGHTROOM ? "|" : ANY_SEPARATOR;
}

char *keyword_spell(const struct keyword *keyword, enum keyword_field field)
{
	struct bytes out = { 0 };

	if (separator_of(field))
		add_path(&out, keyword->path, separator_of(field), reserved_in(field));
	else
		add_string(&out, keyword_name(keyword));
	return finish_string(&out);
}

char *keyword_spell_label(const char *prefix, const char *label, enum keyword_field field)
{
	char separator = (char)(separator_of(field) ?: '/');
	struct bytes out = { 0 };

	add_string(&out, prefix);
	bytes_add(&out, &separator, 1);
	add_path(&out, label, separator, reserved_in(field));
	return finish_string(&out);
}

char *keyword_make_label(const char *name, const struct word_list *ancestors)
{
	struct bytes out = { 0 };

	for (size_t left = ancestors->count + 1; left--;) {
		char *level = clean(left ? ancestors->words[left - 1] : name);

		out.failed |= !level;
		add_string(&out, level ?: "");
		add_string(&out, left ? KEYWORD_LEVEL : "");
		free(level);
	}
	return finish_string(&out);
}

int keywords_add(struct keywords *list, enum keyword_field field, const char *text,
		 enum keyword_source source, struct error *err)
{
	struct keyword keyword = { .field = field, .source = source }, *slot;

	if (list->count == KEYWORD_LIMIT)
		return error_set(err, -EFBIG, "its keywords are over the limit of %s",
				 text_number(KEYWORD_LIMIT));
	keyword.text = pool_adopt(&list->strings, clean(text));
	if (!keyword.text)
		return error_memory(err);
	keyword.path = pool_adopt(&list->strings, to_path(keyword.text, separator_of(field)));
	slot = keyword.path ? array_append(list->items, list->count) : NULL;
	if (!slot)
		return error_memory(err);
	*slot = keyword;
	return 0;
}

void keywords_release(struct keywords *list)
{
	pool_release(&list->strings);
	free(list->items);
	*list = (struct keywords){ 0 };
}

struct keyword *keywords_find(const struct keywords *list, enum keyword_field field,
			      const char *path)
{
	for (size_t i = 0; i < list->count; i++)
		if (list->items[i].field == field && !strcasecmp(list->items[i].path, path))
			return &list->items[i];
	return NULL;
}

/* Whether @text starts with @word, followed by one of @separators or by nothing. */
static bool starts_with(const char *text, const char *word, const char *separators)
{
	return !strncasecmp(text, word, strlen(word)) && strchr(separators, text[strlen(word)]);
}

static bool has_level(const char *text, const char *word, const char *separators)
{
	for (const char *at = text; *at; at++)
		if ((at == text || strchr(separators, at[-1])) && starts_with(at, word, separators))
			return true;
	return false;
}

bool keywords_use_prefix(const struct keywords *list, const char *prefix)
{
	for (size_t i = 0; i < list->count; i++)
		if (has_level(list->items[i].text, prefix, ANY_SEPARATOR))
			return true;
	return false;
}

static enum keyword_owner owner_by_prefix(const char *text, const struct word_list *prefixes)
{
	enum keyword_owner owner = KEYWORD_USERS;

	for (size_t i = 0; i <= prefixes->count; i++) {
		const char *prefix = i < prefixes->count ? prefixes->words[i] : DEFAULT_PREFIX;

		if (starts_with(text, prefix, ANY_SEPARATOR))
			return KEYWORD_OURS;
		if (has_level(text, prefix, ANY_SEPARATOR))
			owner = KEYWORD_REFILED;
	}
	return owner;
}

/* Whether @word is a level of a hierarchy that belongs to @owner. */
static bool is_level_of(const struct keywords *list, const struct keyword *word,
			enum keyword_owner owner)
{
	/*
	 * We cannot take ours out of the fields that we only read, so those may be long out of
	 * date.
	 */
	enum keyword_field end = owner == KEYWORD_USERS ? FIELD_COUNT : FIELDS_WRITTEN;
	const char *separators =
		owner == KEYWORD_USERS ? KEYWORD_LEVEL : KEYWORD_LEVEL ANY_SEPARATOR;

	for (size_t i = 0; i < list->count; i++) {
		const struct keyword *other = &list->items[i];

		if (!is_flat(other) && other->field < end && other->owner == owner &&
		    has_level(other->path, word->path, separators))
			return true;
	}
	return false;
}

/*
 * Photo managers put the levels of each hierarchy in the flat fields, ours included. While a
 * keyword in the form that we write is still there, and our bare prefix is not, none has done so.
 */
static bool may_be_flattened(const struct keywords *list)
{
	bool intact = false;

	for (size_t i = 0; i < list->count; i++) {
		const struct keyword *keyword = &list->items[i];

		if (keyword->field != FIELD_SUBJECT || keyword->owner != KEYWORD_OURS)
			continue;
		if (!keyword_label(keyword))
			return true;
		intact = true;
	}
	return !intact;
}

void keywords_classify(struct keywords *list, const struct word_list *prefixes)
{
	bool flattened;

	for (size_t i = 0; i < list->count; i++) {
		list->items[i].owner = owner_by_prefix(list->items[i].text, prefixes);
		list->items[i].flattened = false;
	}
	flattened = may_be_flattened(list);
	for (size_t i = 0; i < list->count; i++) {
		struct keyword *keyword = &list->items[i];

		if (!is_flat(keyword) || keyword->owner != KEYWORD_USERS || keyword->source ||
		    is_level_of(list, keyword, KEYWORD_USERS))
			continue;
		if (flattened && is_level_of(list, keyword, KEYWORD_OURS))
			keyword->owner = KEYWORD_OURS;
		else if (is_level_of(list, keyword, KEYWORD_REFILED))
			keyword->owner = KEYWORD_REFILED;
		keyword->flattened = keyword->owner != KEYWORD_USERS;
	}
}

bool keyword_is_implied(const struct keywords *list, const struct keyword *keyword)
{
	for (size_t i = 0; is_flat(keyword) && i < list->count; i++) {
		const struct keyword *other = &list->items[i];

		if (!is_flat(other) && other->owner == KEYWORD_USERS &&
		    other->source != SOURCE_SIDECAR &&
		    has_level(other->path, keyword->path, KEYWORD_LEVEL))
			return true;
	}
	return false;
}

static bool has_child(const struct keywords *list, const struct keyword *keyword)
{
	for (size_t i = 0; i < list->count; i++) {
		const struct keyword *other = &list->items[i];

		if (other->field == keyword->field &&
		    starts_with(other->path, keyword->path, KEYWORD_LEVEL) &&
		    other->path[strlen(keyword->path)])
			return true;
	}
	return false;
}

bool keyword_is_teachable(const struct keywords *list, const struct keyword *keyword)
{
	return keyword->owner == KEYWORD_USERS && keyword->source != SOURCE_SIDECAR &&
		*keyword_name(keyword) && !keyword_is_implied(list, keyword) &&
		!has_child(list, keyword);
}

const char *keyword_name(const struct keyword *keyword)
{
	const char *last = strrchr(keyword->path, *KEYWORD_LEVEL);

	return last ? last + 1 : keyword->path;
}

const char *keyword_label(const struct keyword *keyword)
{
	const char *end = strpbrk(keyword->path, KEYWORD_LEVEL ANY_SEPARATOR);

	return end && keyword->owner == KEYWORD_OURS && !keyword->flattened ? end + 1 : NULL;
}

char *keyword_read_label(const struct keyword *keyword)
{
	const char *rest = strpbrk(keyword->text, ANY_SEPARATOR);

	return to_path(rest ? rest + 1 : "", (char)(separator_of(keyword->field) ?: '/'));
}

int keyword_check_prefix(const char *prefix, struct error *err)
{
	char *cleaned = clean(prefix);
	bool good;

	if (!cleaned)
		return error_memory(err);
	good = *prefix && !strcmp(cleaned, prefix) && strlen(prefix) <= PREFIX_LIMIT &&
		!strpbrk(prefix, ANY_SEPARATOR ",") && !strstr(prefix, SLASH_IN_NAME) &&
		!strstr(prefix, BAR_IN_NAME);
	free(cleaned);
	if (good)
		return 0;
	return error_set(err, -EINVAL,
			 "a prefix is 1 to %d bytes of UTF-8, with no '/', '|' or ',' and no blank "
			 "at either end",
			 PREFIX_LIMIT);
}
