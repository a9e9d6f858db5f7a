// SPDX-License-Identifier: MIT
#include "base/settings.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"

int setting_flag(void *field, const struct setting *setting, const char *text, struct error *err)
{
	*(bool *)field = !text || !fnmatch("@(yes|true|on|1)", text, FNM_EXTMATCH | FNM_CASEFOLD);
	if (*(bool *)field || !fnmatch("@(no|false|off|0)", text, FNM_EXTMATCH | FNM_CASEFOLD))
		return 0;
	return error_set(err, -EINVAL, "--%s takes yes or no, not '%s'", setting->name, text);
}

int setting_text(void *field, const struct setting *setting, const char *text, struct error *err)
{
	*(const char **)field = text;
	if (*text)
		return 0;
	return error_set(err, -EINVAL, "--%s needs a value that is not empty", setting->name);
}

int setting_choice(void *field, const struct setting *setting, const char *text, struct error *err)
{
	const char *choice = setting->value;

	for (*(int *)field = 0; *choice; ++*(int *)field) {
		size_t length = strcspn(choice, "|");

		if (strlen(text) == length && !strncmp(choice, text, length))
			return 0;
		choice += length + !!choice[length];
	}
	return error_set(err, -EINVAL, "--%s takes one of %s, not '%s'", setting->name,
			 setting->value, text);
}

int setting_device(void *field, const struct setting *setting, const char *text, struct error *err)
{
	size_t prefix = strlen("cuda:");

	*(const char **)field = text;
	if (!strncmp(text, "cuda:", prefix) && text[prefix] &&
	    !text[prefix + strspn(text + prefix, "0123456789")])
		return 0;
	return setting_choice(&(int){ 0 }, setting, text, err);
}

static int set_scaled(int64_t *number, const struct setting *setting, const char *text,
		      int64_t step, const char *units, struct error *err)
{
	bool good = *text >= '0' && *text <= '9';
	const char *unit;
	char *end;

	errno = 0;
	*number = strtoll(text, &end, 10);
	unit = *end ? strchr(units, *end & ~0x20) : NULL;
	for (const char *at = units; unit && at <= unit; at++)
		good &= !__builtin_mul_overflow(*number, step, number);
	if (unit)
		end++;
	if (unit && (!strcmp(end, "B") || !strcmp(end, "iB") || !strcmp(end, "P")))
		end += strlen(end);
	if (good && !errno && !*end && *number >= setting->least && *number <= setting->most)
		return 0;
	if (setting->most == INT64_MAX)
		return error_set(err, -EINVAL,
				 "--%s takes a whole number from %" PRId64 " up%s, not '%s'",
				 setting->name, setting->least,
				 *units ? ", with K, M or G if you like" : "", text);
	return error_set(err, -EINVAL, "--%s takes a whole number from %" PRId64 " to %s, not '%s'",
			 setting->name, setting->least, text_number(setting->most), text);
}

int setting_number(void *field, const struct setting *setting, const char *text, struct error *err)
{
	return set_scaled(field, setting, text, 1, "", err);
}

int setting_bytes(void *field, const struct setting *setting, const char *text, struct error *err)
{
	return set_scaled(field, setting, text, KIB, "KMG", err);
}

int setting_pixels(void *field, const struct setting *setting, const char *text, struct error *err)
{
	return set_scaled(field, setting, text, 1000, "KMG", err);
}

int setting_score(void *field, const struct setting *setting, const char *text, struct error *err)
{
	char *end;

	*(double *)field = strtod(text, &end);
	if (*text && !*end && fabs(*(double *)field) <= 1)
		return 0;
	return error_set(err, -EINVAL, "--%s takes a number up to 1, such as 0.5, not '%s'",
			 setting->name, text);
}

int setting_fraction(void *field, const struct setting *setting, const char *text,
		     struct error *err)
{
	const double *value = field;

	if (!setting_score(field, setting, text, err) &&
	    (setting->least ? *value > 0 : *value >= 0))
		return 0;
	return error_set(err, -EINVAL, "--%s takes a number %s 1, such as 0.95 or 1e-3, not '%s'",
			 setting->name, setting->least ? "above 0 and up to" : "from 0 to", text);
}

int setting_list(void *field, const struct setting *setting, const char *text, struct error *err)
{
	struct word_list *list = field;
	char **slot = array_append(list->words, list->count);

	return slot ? setting_text(slot, setting, text, err) : error_memory(err);
}

const struct setting *settings_find(const struct setting *table, const char *name)
{
	for (; table->name; table++)
		if (!strcmp(table->name, name))
			return table;
	return NULL;
}

/* Unlike getopt_long(), this takes no abbreviations: a later option could make one ambiguous. */
static int find_option(const struct setting **found, const struct setting *table, const char *word,
		       struct error *err)
{
	size_t length = strcspn(word + 2, "=");
	const struct setting *longer = NULL;

	if (word[1] != '-')
		return error_set(
			err, -EINVAL,
			"unknown option '%s' (put '--' before a name that starts with '-')", word);
	for (*found = table; (*found)->name; ++*found) {
		if (strncmp((*found)->name, word + 2, length) != 0)
			continue;
		if (!(*found)->name[length])
			return 0;
		longer = *found;
	}
	if (longer)
		return error_set(err, -EINVAL, "unknown option '%s'; did you mean --%s?", word,
				 longer->name);
	return error_set(err, -EINVAL, "unknown option '%s'", word);
}

int settings_parse(const struct setting *table, unsigned int groups, void *values, int argc,
		   char **argv, struct word_list *arguments, struct error *err)
{
	bool only_arguments = false;

	*arguments = (struct word_list){ .words = argv + 1 };
	for (int i = 1; i < argc; i++) {
		const char *word = strcmp(argv[i], "-h") ? argv[i] : "--help",
			   *text = strchr(word, '=');
		const struct setting *setting;
		int ret;

		if (only_arguments || word[0] != '-' || !word[1]) {
			arguments->words[arguments->count++] = argv[i];
			continue;
		}
		only_arguments = !strcmp(word, "--");
		if (only_arguments)
			continue;
		ret = find_option(&setting, table, word, err);
		if (ret)
			return ret;
		/* Commands may give one name different meanings. */
		while (!(setting->group & groups) && settings_find(setting + 1, setting->name))
			setting = settings_find(setting + 1, setting->name);
		if (!(setting->group & groups))
			return error_set(err, -EINVAL, "--%s does not apply to this command",
					 setting->name);
		if (text)
			text++;
		else if (setting->value && i + 1 == argc)
			return error_set(err, -EINVAL, "%s needs a value", word);
		else if (setting->value)
			text = argv[++i];
		ret = setting->parse((char *)values + setting->field, setting, text, err);
		if (ret)
			return ret;
	}
	return 0;
}

void settings_print_help(const struct setting *table, unsigned int groups, FILE *out)
{
	for (; table->name; table++) {
		char usage[64];

		snprintf(usage, sizeof(usage), "--%s %s", table->name, table->value ?: "");
		if ((table->group & groups) && table->help)
			fprintf(out, "  %-27s %s\n", usage, table->help);
	}
}

void settings_print_completions(const struct setting *table, unsigned int groups,
				const char *previous, FILE *out)
{
	const struct setting *open =
		strncmp(previous, "--", 2) ? NULL : settings_find(table, previous + 2);

	if (open && open->value) {
		for (const char *at = open->value; strchr(open->value, '|') && *at; at++)
			fputc(*at == '|' ? '\n' : *at, out);
		fputc('\n', out);
		return;
	}
	for (; table->name; table++)
		if ((table->group & groups) && table->help)
			fprintf(out, "--%s\n", table->name);
}
