// SPDX-License-Identifier: MIT
#include "options.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "image/picture.h"
#include "model/config.h"
#include "source/reader.h"

/* What getopt_long() returns for the first entry of the table. */
#define FIRST_CODE 256

struct option_entry {
	enum option_group group;
	const char *name;
	const char
		*value; /* its name in the help, or the choices with '|' between; NULL for a flag */
	int (*parse)(void *field, const struct option_entry *entry, const char *text,
		     struct error *err);
	size_t field;
	const char *help;
	int64_t least, most;
};

static int set_flag(void *field, const struct option_entry *entry, const char *text,
		    struct error *err)
{
	*(bool *)field = true;
	return 0;
}

static int set_text(void *field, const struct option_entry *entry, const char *text,
		    struct error *err)
{
	*(const char **)field = text;
	return *text ? 0 :
		       error_set(err, -EINVAL, "--%s needs a value that is not empty", entry->name);
}

static int set_choice(void *field, const struct option_entry *entry, const char *text,
		      struct error *err)
{
	const char *choice = entry->value;

	for (*(int *)field = 0; *choice; ++*(int *)field) {
		size_t length = strcspn(choice, "|");

		if (strlen(text) == length && !strncmp(choice, text, length))
			return 0;
		choice += length + !!choice[length];
	}
	return error_set(err, -EINVAL, "--%s takes one of %s, not '%s'", entry->name, entry->value,
			 text);
}

static int set_device(void *field, const struct option_entry *entry, const char *text,
		      struct error *err)
{
	size_t prefix = strlen("cuda:");

	*(const char **)field = text;
	if (!strncmp(text, "cuda:", prefix) && text[prefix] &&
	    !text[prefix + strspn(text + prefix, "0123456789")])
		return 0;
	return set_choice(&(int){ 0 }, entry, text, err);
}

static int set_scaled(int64_t *number, const struct option_entry *entry, const char *text,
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
	if (good && !errno && !*end && *number >= entry->least && *number <= entry->most)
		return 0;
	if (entry->most == INT64_MAX)
		return error_set(err, -EINVAL,
				 "--%s takes a whole number from %" PRId64 " up%s, not '%s'",
				 entry->name, entry->least,
				 *units ? ", with K, M or G if you like" : "", text);
	return error_set(err, -EINVAL, "--%s takes a whole number from %" PRId64 " to %s, not '%s'",
			 entry->name, entry->least, text_number(entry->most), text);
}

static int set_number(void *field, const struct option_entry *entry, const char *text,
		      struct error *err)
{
	return set_scaled(field, entry, text, 1, "", err);
}

static int set_bytes(void *field, const struct option_entry *entry, const char *text,
		     struct error *err)
{
	return set_scaled(field, entry, text, KIB, "KMG", err);
}

static int set_pixels(void *field, const struct option_entry *entry, const char *text,
		      struct error *err)
{
	return set_scaled(field, entry, text, 1000, "KMG", err);
}

static int set_score(void *field, const struct option_entry *entry, const char *text,
		     struct error *err)
{
	char *end;

	*(double *)field = strtod(text, &end);
	if (*text && !*end && fabs(*(double *)field) <= 1)
		return 0;
	return error_set(err, -EINVAL, "--%s takes a number up to 1, such as 0.5, not '%s'",
			 entry->name, text);
}

static int add_pattern(void *field, const struct option_entry *entry, const char *text,
		       struct error *err)
{
	struct filter *filter = field;
	const char **slot = strcmp(entry->name, "include") ?
				    array_append(filter->excluded, filter->excluded_count) :
				    array_append(filter->included, filter->included_count);

	return slot ? set_text(slot, entry, text, err) : error_memory(err);
}

#define AT(member) offsetof(struct options, member)

/* clang-format off */
static const struct option_entry table[] = {
	{ OPTIONS_TOP, "top", "K", set_number, AT(top),
	  "Labels to show for each photo (default 5)", 1, CLASS_LIMIT },
	{ OPTIONS_SCAN, "exclude", "PATTERN", add_pattern, AT(filter),
	  "Leave out files and folders that match; may be repeated" },
	{ OPTIONS_SCAN, "include", "PATTERN", add_pattern, AT(filter),
	  "Take in what would be left out, such as '@eaDir'" },
	{ OPTIONS_SCAN, "retry", NULL, set_flag, AT(retry),
	  "Decode again the photos that failed before" },
	{ OPTIONS_SEARCH, "like", "PHOTO", set_text, AT(like),
	  "Find photos that look like this one" },
	{ OPTIONS_SEARCH, "min-score", "S", set_score, AT(min_score),
	  "The lowest score to show (default 0.1; none with --like)" },
	{ OPTIONS_SEARCH, "limit", "N", set_number, AT(limit),
	  "The most photos to show (default 50; 0 for all)", 0, INT64_MAX },
	{ OPTIONS_LIMITS, "max-file-size", "BYTES", set_bytes, AT(max_file_size),
	  "The largest file to read (default 512M)", 1, INT64_MAX },
	{ OPTIONS_LIMITS, "max-pixels", "N", set_pixels, AT(max_pixels),
	  "The most pixels in a photo (default 1000M)", 1, INT64_MAX },
	{ OPTIONS_LIMITS, "max-seconds", "N", set_number, AT(max_seconds),
	  "The longest to decode one photo (default and most 60)", 1, DECODE_SECONDS_LIMIT },
	{ OPTIONS_EXPORT, "labels", NULL, set_flag, AT(labels),
	  "Print the catalog's rows" },
	{ OPTIONS_EXPORT, "since", "CURSOR", set_number, AT(since),
	  "Only changes and deletions; --stats gives the next cursor", 0, INT64_MAX },
	{ OPTIONS_EXPORT, "features", "FILE.npy", set_text, AT(features),
	  "Write float32 features, and print the matching rows" },
	{ OPTIONS_DRY_RUN, "dry-run", NULL, set_flag, AT(dry_run),
	  "Show what would be done, and change nothing" },

	{ OPTIONS_COMMON, "state", "DIR", set_text, AT(state),
	  "The catalog's folder (default ~/.local/state/ndpipe)" },
	{ OPTIONS_COMMON, "model", "M", set_text, AT(model),
	  "A Hugging Face name or a folder (default: the catalog's)" },
	{ OPTIONS_COMMON, "fit", "crop|pad|squash", set_choice, AT(fit),
	  "How a photo becomes the input (default: the model's way)" },
	{ OPTIONS_COMMON, "head", "NAME", set_text, AT(head),
	  "Only this head's labels; 'base' is the model's own" },
	{ OPTIONS_COMMON, "format", "table|jsonl|csv", set_choice, AT(format),
	  "The form of the results (default table)" },
	{ OPTIONS_COMMON, "stats", "FILE", set_text, AT(stats),
	  "Write a JSON summary of the run" },
	{ OPTIONS_COMMON, "threads", "N", set_number, AT(threads),
	  "Compute threads (default: every CPU it may use)", 1, 1024 },
	{ OPTIONS_COMMON, "device", "auto|cpu|cuda", set_device, AT(device),
	  "Where to compute; this version has only the CPU" },
	{ OPTIONS_COMMON, "precision", "fp32|fp16|int8", set_choice, AT(precision),
	  "The arithmetic; this version has only fp32" },
	{ OPTIONS_COMMON, "cluster", "DIR", set_text, AT(cluster) },
	{ OPTIONS_COMMON, "help", NULL, set_flag, AT(help),
	  "Show this help" },
};
/* clang-format on */

static int apply(struct options *options, unsigned int groups, int code, char **argv,
		 struct error *err)
{
	const struct option_entry *entry;

	if (code == 1) { /* not an option; it goes where words that were already read have been */
		options->arguments[options->argument_count++] = optarg;
		return 0;
	}
	if (code == 'h')
		return set_flag(&options->help, NULL, NULL, err);
	if (code == ':')
		return error_set(err, -EINVAL, "%s needs a value", argv[optind - 1]);
	if (code < FIRST_CODE && optopt > 0 && optopt < FIRST_CODE)
		return error_set(
			err, -EINVAL,
			"unknown option '-%c' (put '--' before a name that starts with '-')",
			optopt);
	if (code < FIRST_CODE)
		return error_set(err, -EINVAL, "unknown option '%s'", argv[optind - 1]);

	entry = &table[code - FIRST_CODE];
	if (!(entry->group & groups))
		return error_set(err, -EINVAL, "--%s does not apply to this command", entry->name);
	return entry->parse((char *)options + entry->field, entry, optarg, err);
}

/* An abbreviation that works today would break when a later version adds an option. */
static int refuse_abbreviation(const char *word, int code, struct error *err)
{
	if (code < FIRST_CODE || strcspn(word + 2, "=") == strlen(table[code - FIRST_CODE].name))
		return 0;
	return error_set(err, -EINVAL, "unknown option '%s'; did you mean --%s?", word,
			 table[code - FIRST_CODE].name);
}

int options_parse(struct options *options, unsigned int groups, int argc, char **argv,
		  struct error *err)
{
	struct option known[ARRAY_SIZE(table) + 1] = { 0 };
	int code, ret = 0;

	*options = (struct options){
		.device = "auto",
		.fit = -1,
		.top = 5,
		.max_file_size = DEFAULT_FILE_SIZE_LIMIT,
		.max_pixels = DEFAULT_PIXEL_LIMIT,
		.max_seconds = DECODE_SECONDS_LIMIT,
		.min_score = NAN,
		.limit = 50,
		.since = -1,
		.arguments = argv + 1,
	};
	for (size_t i = 0; i < ARRAY_SIZE(table); i++)
		known[i] = (struct option){ table[i].name, !!table[i].value, NULL,
					    FIRST_CODE + (int)i };

	opterr = 0;
	for (int at = 1; !ret && (code = getopt_long(argc, argv, "-:h", known, NULL)) != -1;
	     at = optind)
		ret = refuse_abbreviation(argv[at], code, err) ?:
			      apply(options, groups | OPTIONS_COMMON, code, argv, err);
	while (!ret && optind < argc)
		options->arguments[options->argument_count++] = argv[optind++];
	return ret;
}

void options_release(struct options *options)
{
	free(options->filter.excluded);
	free(options->filter.included);
}

void options_print_help(FILE *out, unsigned int groups)
{
	for (const struct option_entry *entry = table; entry < table + ARRAY_SIZE(table); entry++) {
		char usage[64];

		if (!(entry->group & groups) || !entry->help)
			continue;
		snprintf(usage, sizeof(usage), "--%s %s", entry->name, entry->value ?: "");
		fprintf(out, "  %-27s %s\n", usage, entry->help);
	}
}

void options_print_completions(FILE *out, unsigned int groups, const char *previous)
{
	const struct option_entry *entry, *end = table + ARRAY_SIZE(table);

	for (entry = table; entry < end; entry++) {
		if (!entry->value || strncmp(previous, "--", 2) != 0 ||
		    strcmp(previous + 2, entry->name) != 0)
			continue;
		for (const char *at = entry->value; strchr(entry->value, '|') && *at; at++)
			fputc(*at == '|' ? '\n' : *at, out);
		fputc('\n', out);
		return;
	}
	for (entry = table; entry < end; entry++)
		if ((entry->group & (groups | OPTIONS_COMMON)) && entry->help)
			fprintf(out, "--%s\n", entry->name);
}
