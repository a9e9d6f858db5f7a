// SPDX-License-Identifier: MIT
/* The header is the first row that has both "path" and "label", with any of the separators. */
#include <csv.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/encoding/base64.h"
#include "base/path.h"
#include "base/text.h"
#include "exchange/label_list.h"
#include "exchange/records.h"

#define SEPARATORS ",;\t|"
#define HEADER_LINES 100

enum column {
	PATH,
	LABEL,
	GROUP,
	HEAD,
	NEGATIVE,
	FLAGGED,
	PATH_BASE64,
	SHA256,
	KIND,
	HOST,
	COLUMNS
};

static const char *const column_names[COLUMNS] = {
	"path",	   "label",	  "group",  "head", "negative",
	"flagged", "path_base64", "sha256", "kind", "host",
};

struct csv_reader {
	struct label_list *list;
	const char *folder;
	size_t places[COLUMNS], width; /* from 1; both are 0 until the header is found */
	size_t header_cells; /* those without a name too */
	size_t line;
	size_t first_line; /* of the present row */
	size_t place, last_filled;
	char *cells[COLUMNS];
	bool has_nul;
	int repeated; /* a column that the header has twice, from 1 */
	int status;
	struct error *err;
};

static void on_cell(void *data, size_t size, void *context)
{
	struct csv_reader *reader = context;
	const char *text = size ? data : "";
	char name[32];

	text_copy(name, text);
	reader->place++;
	if (size > strlen(name) || *text_trim(name))
		reader->last_filled = reader->place;
	for (int i = 0; i < (reader->list->hosts ? COLUMNS : HOST); i++) {
		bool names = !reader->width && text_same_words(text_trim(name), column_names[i]);

		if (names && reader->places[i] && i != KIND)
			reader->repeated = i + 1;
		else if (names)
			reader->places[i] = reader->place;
		if (!reader->width || reader->places[i] != reader->place)
			continue;
		reader->has_nul |= strlen(text) != size;
		reader->cells[i] = strdup(text);
		if (!reader->cells[i])
			reader->status = error_memory(reader->err);
	}
}

/* Trimmed, and without the apostrophe that keeps a spreadsheet from running it. NULL if empty. */
static const char *cell_text(const struct csv_reader *reader, enum column column)
{
	const char *text = reader->cells[column] ? text_trim(reader->cells[column]) : "";

	text += *text == '\'' && records_is_formula(text);
	return *text ? text : NULL;
}

static int cell_flag(const struct csv_reader *reader, enum column column, bool *flag,
		     struct error *problem)
{
	static const char *const words[] = { "false", "true", "no", "yes", "0", "1" };
	const char *text = cell_text(reader, column) ?: "false";

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		*flag = i % 2;
		if (!strcasecmp(text, words[i]))
			return 0;
	}
	return error_set(problem, -EINVAL, "'%s' takes true or false, not '%.80s'",
			 column_names[column], text);
}

static int cell_path(const struct csv_reader *reader, char path[PATH_MAX], struct error *problem)
{
	const char *encoded = cell_text(reader, PATH_BASE64), *given = reader->cells[PATH] ?: "";
	char joined[PATH_MAX], exact[PATH_MAX] = "";
	struct bytes bytes = { 0 };
	bool valid = !encoded || (base64_decode(&bytes, encoded) && bytes.size < PATH_MAX);
	int ret;

	if (valid && bytes.size)
		memcpy(exact, bytes.data, bytes.size);
	bytes_release(&bytes);
	if (!valid)
		return error_set(problem, -EINVAL, "its path_base64 is not base64");
	given = encoded ? exact : given;
	if (!*given)
		return error_set(problem, -EINVAL, "it has no path");
	ret = path_format(joined, problem, "%s/%s", *given == '/' ? "" : reader->folder, given);
	if (ret)
		return ret;
	return path_absolute(path, joined, problem);
}

static int take_row(struct csv_reader *reader)
{
	struct label_item item = { .label = cell_text(reader, LABEL) ?: "",
				   .group = cell_text(reader, GROUP),
				   .head = cell_text(reader, HEAD),
				   .host = cell_text(reader, HOST),
				   /* Other tables use this column's name for other things. */
				   .kind = head_kind_from_name(cell_text(reader, KIND) ?: ""),
				   .line = reader->first_line };
	char path[PATH_MAX];
	struct error problem;
	int ret = cell_path(reader, path, &problem);

	item.path = ret ? NULL : path;
	if (reader->has_nul)
		ret = error_set(&problem, -EINVAL, "it has a NUL byte");
	else if (reader->last_filled > reader->width && reader->place > reader->header_cells)
		ret = error_set(&problem, -EINVAL,
				"it has more cells than the header: put quotes around a cell that "
				"holds the separator");
	if (ret || cell_flag(reader, NEGATIVE, &item.negative, &problem) ||
	    cell_flag(reader, FLAGGED, &item.flagged, &problem)) {
		label_list_refuse(reader->list, &item, problem.message);
		return 0;
	}
	if (!digest_from_hex(&item.digest, cell_text(reader, SHA256) ?: ""))
		item.digest = (struct digest){ 0 };
	return label_list_add(reader->list, &item, reader->err);
}

static void on_row(int end, void *context)
{
	struct csv_reader *reader = context;
	bool is_header = !reader->width && reader->places[PATH] && reader->places[LABEL];

	if (reader->width && reader->last_filled && !reader->status)
		reader->status = take_row(reader);
	if (is_header && reader->repeated)
		reader->status =
			error_set(reader->err, -EINVAL, "line %zu has the column '%s' twice",
				  reader->line, column_names[reader->repeated - 1]);
	if (is_header) {
		reader->width = reader->last_filled;
		reader->header_cells = reader->place;
	}
	for (int i = 0; i < COLUMNS; i++) {
		free(reader->cells[i]);
		reader->cells[i] = NULL;
		reader->places[i] *= !!reader->width;
	}
	reader->place = 0;
	reader->last_filled = 0;
	reader->has_nul = false;
	reader->repeated = 0;
	reader->first_line = reader->line + 1;
}

static size_t line_length(const char *at, const char *end)
{
	const char *stop = at;

	while (stop < end && *stop != '\n' && *stop != '\r')
		stop++;
	stop += stop + 1 < end && stop[0] == '\r' && stop[1] == '\n';
	return stop - at + (stop < end);
}

static int is_blank(unsigned char character)
{
	return character == ' ';
}

/*
 * Until the header, each line is parsed alone, so that a stray quote in a title swallows nothing.
 */
static int read_with(struct csv_reader *reader, char separator, const char *at, const char *end)
{
	struct csv_parser parser;

	csv_init(&parser, CSV_APPEND_NULL | CSV_REPALL_NL);
	csv_set_delim(&parser, separator);
	csv_set_space_func(&parser, is_blank);
	for (size_t size;
	     !reader->status && at < end && (reader->width || reader->line < HEADER_LINES);
	     at += size) {
		size = line_length(at, end);
		reader->line++;
		if (csv_parse(&parser, at, size, on_cell, on_row, reader) != size)
			reader->status = error_memory(reader->err);
		if (!reader->width)
			csv_fini(&parser, on_cell, on_row, reader);
	}
	/*
	 * A last line with no end gets one, and only an open quote then keeps its row from ending.
	 */
	csv_parse(&parser, "\n", 1, on_cell, on_row, reader);
	if (!reader->status && reader->width && reader->first_line <= reader->line)
		reader->status =
			error_set(reader->err, -EINVAL, "a quote on line %zu is never closed",
				  reader->first_line);
	csv_fini(&parser, on_cell, on_row, reader);
	csv_free(&parser);
	return reader->status;
}

static int read_text(struct label_list *list, const char *text, size_t size, const char *folder,
		     struct error *err)
{
	size_t mark = size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;

	for (const char *separator = SEPARATORS; *separator; separator++) {
		struct csv_reader reader = { .list = list, .folder = folder, .err = err };
		int ret = read_with(&reader, *separator, text + mark, text + size);

		if (ret || reader.width)
			return ret;
	}
	return error_set(err, -EINVAL,
			 "no row names the columns 'path' and 'label'; the file must be CSV, in "
			 "UTF-8 or UTF-16");
}

int label_list_parse_csv(struct label_list *list, const char *data, size_t size, const char *folder,
			 struct error *err)
{
	size_t room = 2 * size;
	char *text, *out, *in = (char *)data;
	iconv_t converter;
	int ret;

	if (size < 2 || (memcmp(data, "\xff\xfe", 2) != 0 && memcmp(data, "\xfe\xff", 2) != 0))
		return read_text(list, data, size, folder, err);
	converter = iconv_open("UTF-8", "UTF-16");
	if ((intptr_t)converter == -1)
		return error_errno(err, "cannot convert from UTF-16");
	text = malloc(room);
	out = text;
	if (!text)
		ret = error_memory(err);
	else if (iconv(converter, &in, &size, &out, &room) == (size_t)-1)
		ret = error_set(err, -EILSEQ, "it starts as UTF-16, but byte %zu is not",
				(size_t)(in - data) + 1);
	else
		ret = read_text(list, text, out - text, folder, err);
	iconv_close(converter);
	free(text);
	return ret;
}
