// SPDX-License-Identifier: MIT
#include "source/file/pattern_spellings.h"

#include <ctype.h>
#include <curl/curl.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"

/* What people write that is no shell pattern, and would never match. */
static const struct {
	const char *sign; /* a regular expression that finds it */
	const char *complaint;
} mistakes[] = {
	{ "^\\^|^\\(\\?|\\.\\+|\\\\[dw][+{]|\\\\\\..*\\$$|^\\.\\*([^./~]|/.)|[[:alnum:]]/\\.\\*$",
	  "is a regular expression: write a shell pattern such as '*private*', or to insist put "
	  "its first sign in brackets, as in '[.]*rc'" },
	{ "^[[:alpha:]]+://|^[[:alpha:]]:[\\/]|^\\\\\\\\[[:alnum:]]",
	  "is a URL or another machine's path: give the folder's name, or its path on this "
	  "machine" },
	{ "^\\$\\{?[[:upper:]_]+\\}?/|^%[[:upper:]_]+%",
	  "starts with a variable, which is not expanded: write the path out" },
};

static const char *const quotes[] = { "\"", "'", "`", "“", "”", "„", "‘", "’", "‚", "«", "»" };

static size_t leading_quote(const char *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(quotes); i++)
		if (!strncmp(text, quotes[i], strlen(quotes[i])))
			return strlen(quotes[i]);
	return 0;
}

static size_t trailing_quote(const char *text)
{
	size_t length = strlen(text);

	for (size_t i = 0; i < ARRAY_SIZE(quotes); i++)
		if (length >= strlen(quotes[i]) &&
		    !strcmp(text + length - strlen(quotes[i]), quotes[i]))
			return strlen(quotes[i]);
	return 0;
}

char *spelling_unquote(char *text, bool singly)
{
	text = text_trim(text);
	if (!singly && (!leading_quote(text) || !trailing_quote(text)))
		return text;
	text += leading_quote(text);
	text[strlen(text) - trailing_quote(text)] = '\0';
	return text_trim(text);
}

/* Windows's separators become slashes. Doubled slashes, "/." and a leading "~/" or "../" go. */
static char *tidy_slashes(char *text)
{
	char *out = text;

	for (const char *at = text; *at; at++) {
		char byte = *at;

		if (byte == '\\' && (!at[1] || isalnum((unsigned char)at[1])))
			byte = '/';
		if (byte == '.' && out > text && out[-1] == '/' && (!at[1] || at[1] == '/'))
			continue;
		if (byte != '/' || out == text || out[-1] != '/')
			*out++ = byte;
	}
	*out = '\0';
	while (!strncmp(text, "~/", 2) || !strncmp(text, "../", 3))
		text = strchr(text, '/') + 1;
	return text;
}

void spellings_add_one(struct word_list *spellings, const char *text, struct memory_pool *pool)
{
	if (*text && !word_list_has(spellings, text))
		pool_append_word(pool, spellings, text);
}

/* Add the pattern for @rest, which starts with a slash, directly below @root. */
static void add_below(struct word_list *spellings, const char *root, const char *rest,
		      struct memory_pool *pool)
{
	char text[3 * PATH_MAX], *end = text;

	for (; *root; root++) {
		if (strchr("*?[\\", *root))
			*end++ = '\\';
		*end++ = *root;
	}
	text_copy_sized(end, PATH_MAX, rest);
	spellings_add_one(spellings, text, pool);
}

/* A whole path that is in no root may reach one through a link, or be meant to start at one. */
static void add_anchored(struct word_list *spellings, const char *text,
			 const struct word_list *roots, struct memory_pool *pool)
{
	char real[PATH_MAX], real_root[PATH_MAX];

	for (size_t i = 0; i < roots->count; i++)
		if (path_within(text, roots->words[i]))
			return;
	for (size_t i = 0; i < roots->count; i++) {
		const char *rest = text;

		if (realpath(roots->words[i], real_root) && realpath(text, real) &&
		    path_within(real, real_root))
			rest = real + strlen(real_root);
		add_below(spellings, roots->words[i], rest, pool);
	}
}

/* The path in a URL such as file:///srv/photos, or else @text itself. */
static char *skip_file_scheme(char *text)
{
	char *path = strncasecmp(text, "file://", 7) ? NULL : strchr(text + 7, '/');

	return path ?: text;
}

void spellings_add(struct word_list *spellings, const char *typed, const struct word_list *roots,
		   struct memory_pool *pool)
{
	char copy[PATH_MAX], *forms[2];

	spellings_add_one(spellings, typed, pool);
	text_copy(copy, typed);
	forms[0] = tidy_slashes(skip_file_scheme(spelling_unquote(copy, false)));
	forms[1] = curl_easy_unescape(NULL, forms[0], 0, NULL); /* "My%20Stuff" */
	pool->failed |= !forms[1];
	for (size_t i = 0; !pool->failed && i < ARRAY_SIZE(forms); i++) {
		spellings_add_one(spellings, forms[i], pool);
		if (*forms[i] == '/')
			add_anchored(spellings, forms[i], roots, pool);
	}
	curl_free(forms[1]);
}

int spelling_check(const char *typed, struct error *err)
{
	char copy[PATH_MAX];
	const char *text;

	text_copy(copy, typed);
	text = skip_file_scheme(spelling_unquote(copy, false));
	for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
		regex_t sign;
		bool found;

		if (regcomp(&sign, mistakes[i].sign, REG_EXTENDED | REG_NOSUB))
			return error_memory(err);
		found = !regexec(&sign, text, 0, NULL, 0);
		regfree(&sign);
		if (found)
			return error_set(err, -EINVAL, "cannot use an exclusion: '%s' %s", typed,
					 mistakes[i].complaint);
	}
	return 0;
}
