// SPDX-License-Identifier: MIT
#include "output.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ops/common_types.h"
#include "terminal.h"

#define MOST_COLUMNS 32

/* A value as people read it, for the caller to free. */
static char *show_value(const char *key, const json_t *value)
{
	if (json_is_string(value))
		return text_clean(json_string_value(value), TEXT_TERMINAL);
	if (json_is_integer(value))
		return strdup(strstr(key, "bytes") ? bytes_text(json_integer_value(value)) :
						     text_number(json_integer_value(value)));
	if (json_is_boolean(value))
		return strdup(json_is_true(value) ? "yes" : "no");
	if (!value || json_is_null(value) || (json_is_array(value) && !json_array_size(value)))
		return strdup("-");
	return json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(4));
}

static void print_key(const char *key, size_t width)
{
	for (size_t i = 0; i < MAX(width, strlen(key)); i++)
		putchar(i >= strlen(key) || key[i] == '_' ? ' ' : key[i]);
}

/* Measure a row's cells into @widths, or with @print, print them. */
static int pass_row(const char *const *columns, const json_t *object, size_t *widths, bool print)
{
	for (size_t i = 0; columns[i]; i++) {
		char *cell = show_value(columns[i], json_object_get(object, columns[i]));

		if (!cell)
			return -ENOMEM;
		widths[i] = MAX(MAX(widths[i], text_width(cell)), strlen(columns[i]));
		if (print)
			printf("%s%*s", cell,
			       columns[i + 1] ? (int)(widths[i] - text_width(cell)) + 2 : 0, "");
		free(cell);
	}
	if (print)
		putchar('\n');
	return 0;
}

static int print_table(const char *const *columns, const json_t *objects)
{
	size_t widths[MOST_COLUMNS] = { 0 }, count = json_array_size(objects);
	int ret = 0;

	for (size_t i = 0; !ret && i < count; i++)
		ret = pass_row(columns, json_array_get(objects, i), widths, false);
	for (size_t i = 0; count && columns[i]; i++) {
		print_key(columns[i], columns[i + 1] ? widths[i] + 2 : 0);
		fputs(columns[i + 1] ? "" : "\n", stdout);
	}
	for (size_t i = 0; !ret && i < count; i++)
		ret = pass_row(columns, json_array_get(objects, i), widths, true);
	return ret;
}

static int print_record(enum output_format format, const char *const *columns, const json_t *object)
{
	return format == OUTPUT_CSV ? records_write_csv(stdout, columns, object, NULL) :
				      records_write_json(stdout, object);
}

int output_list(enum output_format format, const char *const *columns, json_t *objects,
		struct error *err)
{
	int ret = 0;

	if (!objects)
		return error_memory(err);
	if (format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	if (format == OUTPUT_TABLE)
		ret = print_table(columns, objects);
	for (size_t i = 0; !ret && format != OUTPUT_TABLE && i < json_array_size(objects); i++)
		ret = print_record(format, columns, json_array_get(objects, i));
	json_decref(objects);
	return ret ? error_memory(err) : output_flush(err);
}

static size_t list_keys(const char *keys[MOST_COLUMNS], json_t *object)
{
	size_t count = 0, longest = 0;

	for (void *at = json_object_iter(object); at && count < MOST_COLUMNS - 1;
	     at = json_object_iter_next(object, at)) {
		keys[count] = json_object_iter_key(at);
		longest = MAX(longest, strlen(keys[count]));
		count++;
	}
	keys[count] = NULL;
	return longest;
}

static int print_value(const char *key, const json_t *value, size_t width)
{
	char *text = show_value(key, value);

	if (!text)
		return -ENOMEM;
	print_key(key, width + 2);
	puts(text);
	free(text);
	return 0;
}

/* A field that is a list of objects becomes a table of its own. */
static int print_field(const char *key, json_t *value, size_t width)
{
	const char *columns[MOST_COLUMNS];

	if (json_is_object(json_array_get(value, 0))) {
		list_keys(columns, json_array_get(value, 0));
		putchar('\n');
		return print_table(columns, value);
	}
	if (json_is_object(value)) {
		size_t longest = list_keys(columns, value);
		int ret = 0;

		printf("\n%s\n", key);
		for (size_t i = 0; !ret && columns[i]; i++) {
			fputs("  ", stdout);
			ret = print_value(columns[i], json_object_get(value, columns[i]), longest);
		}
		return ret;
	}
	return print_value(key, value, width);
}

int output_object(enum output_format format, json_t *object, struct error *err)
{
	const char *keys[MOST_COLUMNS];
	size_t width = list_keys(keys, object);
	int ret = object ? 0 : -ENOMEM;

	if (format != OUTPUT_TABLE)
		return output_list(format, keys, json_pack("[o]", object), err);
	for (size_t i = 0; !ret && keys[i]; i++)
		ret = print_field(keys[i], json_object_get(object, keys[i]), width);
	json_decref(object);
	return ret ? error_memory(err) : output_flush(err);
}

int output_struct(enum output_format format, const struct struct_type *type, const void *value,
		  struct error *err)
{
	const char *columns[MOST_COLUMNS] = { NULL };
	const struct struct_field *first = type->fields;
	json_t *object = struct_to_json(type, value), *list;

	if (first->kind != FIELD_KIND_LIST)
		return output_object(format, object, err);
	for (size_t i = 0; i < MIN(first->type->field_count, MOST_COLUMNS - 1); i++)
		columns[i] = first->type->fields[i].name;
	list = json_incref(json_object_get(object, first->name));
	json_decref(object);
	return output_list(format, columns, list, err);
}

json_t *output_describe_path(enum output_format format, const char *path, json_t *fields)
{
	json_t *object = json_object();
	int failed = records_set_path(object, path, format == OUTPUT_CSV);

	failed |= json_object_update_new(object, fields);
	if (failed)
		json_decref(object);
	return failed ? NULL : object;
}

int output_record(enum output_format format, const char *const *columns, const char *path,
		  json_t *fields, const char *line, struct error *err)
{
	json_t *object = output_describe_path(format, path, fields);
	bool printed;

	if (format == OUTPUT_TABLE) {
		char *clean = text_clean(line, TEXT_TERMINAL);

		printed = clean;
		if (clean)
			puts(clean);
		free(clean);
	} else {
		printed = object && !print_record(format, columns, object);
	}
	json_decref(object);
	return printed ? 0 : error_memory(err);
}

int output_row(enum output_format format, const struct row *row, const char *host,
	       struct error *err)
{
	if (host ? rows_write_hosted(stdout, format, row, host) : rows_write(stdout, format, row))
		return error_memory(err);
	return ferror(stdout) ? error_errno(err, "cannot write the results") : 0;
}

int output_flush(struct error *err)
{
	return fflush(stdout) || ferror(stdout) ? error_errno(err, "cannot write the results") : 0;
}
