/* SPDX-License-Identifier: MIT */
/* Results other than photos' rows, in the format that the user chose. */
#pragma once

#include "base/struct_type.h"
#include "exchange/rows.h"

/*
 * These take over their JSON value, which may be NULL for want of memory, and flush what they
 * print. @columns ends with NULL, and names the fields that tables and CSV show.
 */
int output_list(enum output_format format, const char *const *columns, json_t *objects,
		struct error *err);

/* One object, which a table shows as a field a line. */
int output_object(enum output_format format, json_t *object, struct error *err);

/* If its first field is a list, that list alone. Otherwise the struct as one object. */
int output_struct(enum output_format format, const struct struct_type *type, const void *value,
		  struct error *err);

/* An object with @path and then @fields, which this takes over. NULL for want of memory. */
json_t *output_describe_path(enum output_format format, const char *path, json_t *fields);

/* One such object of many, after any header, with no flush. A table shows @line alone. */
int output_record(enum output_format format, const char *const *columns, const char *path,
		  json_t *fields, const char *line, struct error *err);

/* @host may be NULL. */
int output_row(enum output_format format, const struct row *row, const char *host,
	       struct error *err);

/* Push out what has been written, and fail if any of it was lost. */
int output_flush(struct error *err);
