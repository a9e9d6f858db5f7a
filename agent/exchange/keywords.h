/* SPDX-License-Identifier: MIT */
/*
 * The keywords of one sidecar or photo, across all the fields that hold some, and whose each one
 * is. A list owns its strings.
 */
#pragma once

#include "base/memory_pool.h"
#include "base/word_list.h"

#define KEYWORD_LIMIT 20000 /* in one list */
#define DEFAULT_PREFIX "NDPipe"

/* Between the levels of a path. No keyword has control characters. */
#define KEYWORD_LEVEL "\x1f"

enum keyword_field {
	FIELD_SUBJECT,
	FIELD_LIGHTROOM,
	FIELD_DIGIKAM,
	FIELDS_WRITTEN,
	/* Those that are only read. */
	FIELD_OTHER_FLAT = FIELDS_WRITTEN,
	FIELD_OTHER_SLASHES,
	FIELD_OTHER_BARS,
	FIELD_COUNT
};

enum keyword_owner {
	KEYWORD_USERS,
	KEYWORD_OURS, /* under our prefix, or a photo manager's flat copy of a part of such a one */
	KEYWORD_REFILED, /* ours, but the user has moved it under another keyword */
};

/* Where a keyword was found that we copied into a field. */
enum keyword_source {
	SOURCE_NONE,
	SOURCE_SIDECAR, /* in another field of the same one */
	SOURCE_OUTSIDE, /* in the photo, or in its other sidecar */
};

struct keyword {
	enum keyword_field field;
	char *text; /* as the field spells it */
	char *path; /* the same in every field */
	enum keyword_owner owner;
	bool flattened; /* it is not the user's, though it lacks our prefix */
	enum keyword_source source;
};

struct keywords {
	struct keyword *items;
	size_t count;
	struct memory_pool strings;
};

/* Add @text, as @field spells it, as the user's. */
int keywords_add(struct keywords *list, enum keyword_field field, const char *text,
		 enum keyword_source source, struct error *err);
void keywords_release(struct keywords *list);

/* In any letter case; or NULL. */
struct keyword *keywords_find(const struct keywords *list, enum keyword_field field,
			      const char *path);

/* Set each one's owner, once their sources are set. Ours lie under DEFAULT_PREFIX and @prefixes. */
void keywords_classify(struct keywords *list, const struct word_list *prefixes);

/* Whether @prefix is a level of any of them. */
bool keywords_use_prefix(const struct keywords *list, const char *prefix);

/* Whether it is flat, and only repeats a level of one of the user's hierarchies in @list. */
bool keyword_is_implied(const struct keywords *list, const struct keyword *keyword);

/* Whether to teach its name: it is the user's, and neither a parent nor a repetition of another. */
bool keyword_is_teachable(const struct keywords *list, const struct keyword *keyword);

/* Its last level. */
const char *keyword_name(const struct keyword *keyword);

/* What follows our prefix in its path; or NULL if it has no such form. */
const char *keyword_label(const struct keyword *keyword);

/* The next four return text for the caller to free, or NULL. A flat field gets the last level. */
char *keyword_spell(const struct keyword *keyword, enum keyword_field field);

/* A label as a path below our prefix: @ancestors, which come nearest first, and then @name. */
char *keyword_make_label(const char *name, const struct word_list *ancestors);

/* That path again, from one that has a keyword_label(). Ours keep their levels in a flat field. */
char *keyword_read_label(const struct keyword *keyword);
char *keyword_spell_label(const char *prefix, const char *label, enum keyword_field field);

int keyword_check_prefix(const char *prefix, struct error *err);
