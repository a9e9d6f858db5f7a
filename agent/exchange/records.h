/* SPDX-License-Identifier: MIT */
/*
 * Writes JSON objects as JSON lines or as CSV, so that users' text stays text: no byte of it can
 * command a terminal, and no cell of it is a formula.
 */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/macros.h"

/* A JSON string from any bytes; those that are not UTF-8 become U+FFFD. */
json_t *records_string(const char *text);

/*
 * Set "path" in @object. If it cannot be shown exactly, in JSON or with @in_cell in CSV, add its
 * bytes as "path_base64". Returns zero or -ENOMEM, as the rest do.
 */
int records_set_path(json_t *object, const char *path, bool in_cell);

int records_write_json(FILE *out, const json_t *object);

/* Whether the cell gets an apostrophe in front. */
bool records_is_formula(const char *text);

/*
 * @columns ends with NULL. Each cell comes from @first or, failing that, @second, which may be
 * NULL.
 */
void records_write_csv_header(FILE *out, const char *const *columns);
int records_write_csv(FILE *out, const char *const *columns, const json_t *first,
		      const json_t *second);
