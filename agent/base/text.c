// SPDX-License-Identifier: MIT
#include "base/text.h"

#include <inttypes.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

uint32_t text_next(const char **text)
{
	static const uint32_t smallest[] = { 0, 0x80, 0x800, 0x10000 };
	const uint8_t *bytes = (const uint8_t *)(*text)++;
	uint32_t character;
	int more;

	if (bytes[0] < 0x80)
		return bytes[0];
	if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
		return TEXT_INVALID;
	more = 1 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
	character = bytes[0] & (0x3f >> more);
	for (int i = 1; i <= more; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return TEXT_INVALID;
		character = character << 6 | (bytes[i] & 0x3f);
	}
	if (character < smallest[more] || character > 0x10ffff ||
	    (character >= 0xd800 && character <= 0xdfff))
		return TEXT_INVALID;
	*text += more;
	return character;
}

bool text_is_control(uint32_t character)
{
	return character < 0x20 || (character >= 0x7f && character <= 0x9f) ||
		(character >= 0x2028 && character <= 0x202e) ||
		(character >= 0x2066 && character <= 0x2069);
}

static bool allowed(uint32_t character, enum text_style style)
{
	if (character == TEXT_INVALID)
		return false;
	if (style == TEXT_UTF8 || (style == TEXT_CELL && (character == '\n' || character == '\t')))
		return true;
	return !text_is_control(character);
}

char *text_clean(const char *text, enum text_style style)
{
	char *clean = malloc(4 * strlen(text) + 1), *end = clean;

	if (!clean)
		return NULL;
	while (*text) {
		const char *start = text;

		if (allowed(text_next(&text), style))
			end = mempcpy(end, start, text - start);
		else if (style != TEXT_TERMINAL)
			end = stpcpy(end, "\xef\xbf\xbd");
		else
			while (start < text)
				end += sprintf(end, "\\x%02x", (uint8_t)*start++);
	}
	*end = '\0';
	return clean;
}

static locale_t unicode;

static void load_unicode(void)
{
	unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL) ?: newlocale(LC_CTYPE_MASK, "C", NULL);
}

static locale_t unicode_locale(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_unicode);
	return unicode;
}

size_t text_width(const char *text)
{
	locale_t previous = uselocale(unicode_locale());
	size_t width = 0;

	while (*text)
		width += abs(wcwidth((wchar_t)text_next(&text)));
	uselocale(previous);
	return width;
}

static uint32_t next_folded(const char **text)
{
	uint8_t byte = **text;
	uint32_t character = text_next(text);

	if (character == TEXT_INVALID)
		return TEXT_INVALID - byte;
	if (character == '_' || character == '-')
		return ' ';
	return towlower_l(towupper_l(character, unicode_locale()), unicode_locale());
}

int text_compare_words(const char *a, const char *b)
{
	while (*a && *b) {
		uint32_t first = next_folded(&a), second = next_folded(&b);

		if (first != second)
			return ORDER(first, second);
	}
	return !!*a - !!*b;
}

char *text_trim(char *text)
{
	char *start = NULL, *end = text;

	for (const char *at = text; *at;) {
		char *here = (char *)at;
		uint32_t character = text_next(&at);

		if (character == ' ' || (character >= '\t' && character <= '\r') ||
		    character == 0xa0 || character == 0xfeff)
			continue;
		start = start ?: here;
		end = (char *)at;
	}
	*end = '\0';
	return start ?: end;
}

char *text_group_digits(char buffer[TEXT_NUMBER_SIZE], uint64_t number)
{
	char digits[TEXT_NUMBER_SIZE], *end = buffer;
	int count = snprintf(digits, sizeof(digits), "%" PRIu64, number);

	for (int i = 0; i < count; i++) {
		if (i && (count - i) % 3 == 0)
			*end++ = ',';
		*end++ = digits[i];
	}
	*end = '\0';
	return buffer;
}

void text_copy_sized(char *buffer, size_t size, const char *text)
{
	size_t length = text ? strnlen(text, size - 1) : 0;

	memcpy(buffer, text ?: "", length);
	buffer[length] = '\0';
}

size_t text_edit_distance(const char *a, const char *b)
{
	size_t rows[3][TEXT_EDIT_SIZE] = { 0 }, a_length = strlen(a), b_length = strlen(b);

	for (size_t i = 0; i <= a_length; i++) {
		size_t *row = rows[i % 3], *above = rows[(i + 2) % 3],
		       *two_above = rows[(i + 1) % 3];

		for (size_t j = 0; j <= b_length; j++) {
			if (!i || !j) {
				row[j] = i + j;
				continue;
			}
			row[j] = MIN(MIN(row[j - 1], above[j]) + 1,
				     above[j - 1] + (a[i - 1] != b[j - 1]));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				row[j] = MIN(row[j], two_above[j - 2] + 1);
		}
	}
	return rows[a_length % 3][b_length];
}
