/* SPDX-License-Identifier: MIT */
/* Options described by a table, which drives parsing, help and shell completion alike. */
#pragma once

#include <stdio.h>

#include "base/word_list.h"

struct setting;

typedef int setting_parser(void *field, const struct setting *setting, const char *text,
			   struct error *err);

/* A table ends with an entry that has no name. */
struct setting {
	unsigned int group; /* a bit, for tables that serve several commands */
	const char *name;
	/* The value's name in the help, or its choices with '|' between; NULL for a flag. */
	const char *value;
	setting_parser *parse;
	size_t field; /* an offset */
	const char *help; /* NULL hides it */
	int64_t least, most;
};

setting_parser setting_flag; /* a bool; @text may be NULL for true */
setting_parser setting_text; /* a const char *, which borrows @text */
setting_parser setting_list; /* a struct word_list, which borrows @text; free its @words */
setting_parser setting_choice; /* an int, the position among the choices */
setting_parser setting_device; /* as setting_text, for one of the choices or "cuda:N" */
setting_parser setting_number; /* an int64_t */
setting_parser setting_bytes, setting_pixels; /* the same, with an optional K, M or G */
setting_parser setting_fraction; /* a double from 0 to 1; above 0 if @least is set */
setting_parser setting_score; /* a double from -1 to 1 */

/* NULL if there is none. */
const struct setting *settings_find(const struct setting *table, const char *name);

/* Parse what follows @argv[0] into @values. The other words move to the start of that. */
int settings_parse(const struct setting *table, unsigned int groups, void *values, int argc,
		   char **argv, struct word_list *arguments, struct error *err);

void settings_print_help(const struct setting *table, unsigned int groups, FILE *out);

/* One word a line: the choices of the option @previous if it has any, else the options' names. */
void settings_print_completions(const struct setting *table, unsigned int groups,
				const char *previous, FILE *out);
