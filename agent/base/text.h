/* SPDX-License-Identifier: MIT */
/* Users' text, which may hold any bytes. Nothing here depends on the locale. */
#pragma once

#include "base/macros.h"

#define TEXT_INVALID UINT32_MAX
#define TEXT_NUMBER_SIZE 28

/* Take one character off *@text. A byte that is not UTF-8 gives TEXT_INVALID. */
uint32_t text_next(const char **text);

/* Whether a character can command a terminal or reorder the text around it. */
bool text_is_control(uint32_t character);

enum text_style {
	TEXT_UTF8, /* invalid bytes become U+FFFD */
	TEXT_CELL, /* so do control characters, but for newline and tab */
	TEXT_TERMINAL, /* each byte of either becomes \xNN */
};

/* A cleaned copy for the caller to free, or NULL when out of memory. */
char *text_clean(const char *text, enum text_style style);

/* The columns that clean text takes in a terminal. */
size_t text_width(const char *text);

/* Compare as people do: in any letter case, with '_' and '-' as spaces. */
int text_compare_words(const char *a, const char *b);

static inline bool text_same_words(const char *a, const char *b)
{
	return !text_compare_words(a, b);
}

/* Insertions, deletions, changes and swaps of neighbours. Both are shorter than TEXT_EDIT_SIZE. */
#define TEXT_EDIT_SIZE 128
size_t text_edit_distance(const char *a, const char *b);

/* Cut the blanks off both ends, no-break spaces among them. Returns where the rest starts. */
char *text_trim(char *text);

/* Write 1234567 as "1,234,567". Returns @buffer. */
char *text_group_digits(char buffer[TEXT_NUMBER_SIZE], uint64_t number);

/* The same, in a buffer that lasts to the end of the enclosing block. */
#define text_number(number) text_group_digits((char[TEXT_NUMBER_SIZE]){ 0 }, number)

static inline const char *text_plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* Copy as much of @text as fits the array @array. */
#define text_copy(array, text) text_copy_sized(array, sizeof(array), text)
void text_copy_sized(char *buffer, size_t size, const char *text);
