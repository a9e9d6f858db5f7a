/* SPDX-License-Identifier: MIT */
/* The rows that label, search and export print: one a path. Functions return zero or -ENOMEM. */
#pragma once

#include "catalog/label_view.h"
#include "exchange/records.h"

enum output_format {
	OUTPUT_TABLE,
	OUTPUT_JSONL,
	OUTPUT_CSV,
};

/* Write what comes before the first row, if the format has any. */
void rows_begin(FILE *out, enum output_format format);

/* Whether writing failed is for the caller to ask of @out. */
int rows_write(FILE *out, enum output_format format, const struct row *row);

/* The same for the rows of a cluster, which name the @host that they come from. */
void rows_begin_hosted(FILE *out, enum output_format format);
int rows_write_hosted(FILE *out, enum output_format format, const struct row *row,
		      const char *host);

/* A row as it is in JSON lines. @host may be NULL, as may the result for want of memory. */
json_t *rows_describe(const struct row *row, const char *host);
