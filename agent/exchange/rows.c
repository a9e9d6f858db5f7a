// SPDX-License-Identifier: MIT
#include "exchange/rows.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"

/* Programs rely on this order: new columns go at the end. */
#define COLUMNS                                                                                    \
	"path", "sha256", "width", "height", "model", "head", "version", "index", "name", "score", \
		"source", "taken", "warning", "error", "match", "deleted", "path_base64", "id"

static const char *const plain_columns[] = { COLUMNS, NULL };
static const char *const hosted_columns[] = { COLUMNS, "host", NULL };

#define WARNING_FLAGGED \
	"the picture has changed since it was taught: teach its labels again, or remove them"

static json_t *label_object(const struct row_label *label)
{
	return json_pack("{so si so? so sf ss}", "head", records_string(label->head), "version",
			 label->version, "index",
			 label->index < 0 ? NULL : json_integer(label->index), "name",
			 records_string(label->name), "score", (double)label->score, "source",
			 label->taught ? "taught" : "predicted");
}

static const char *warning_of(const struct row *row)
{
	const char *damage = row->photo->content.facts.warning;

	if (*damage)
		return damage;
	return row->flagged ? WARNING_FLAGGED : NULL;
}

/* These return zero or -1, as jansson does. */
static int add_text(json_t *object, const char *key, const char *text)
{
	return text && *text ? json_object_set_new_nocheck(object, key, records_string(text)) : 0;
}

static int add_number(json_t *object, const char *key, int64_t number)
{
	return number ? json_object_set_new_nocheck(object, key, json_integer(number)) : 0;
}

static int add_picture(json_t *object, const struct row *row)
{
	const struct content *content = &row->photo->content;
	json_t *labels = json_array();
	char hex[DIGEST_HEX_SIZE];
	int failed;

	failed = add_text(object, "sha256", digest_to_hex(&content->digest, hex)) ||
		add_number(object, "width", content->facts.width) ||
		add_number(object, "height", content->facts.height) ||
		add_text(object, "model", row->model);
	failed |= json_object_set_new(object, "labels", labels);
	for (size_t i = 0; !failed && i < row->label_count; i++)
		failed = json_array_append_new(labels, label_object(&row->labels[i]));
	return failed || add_text(object, "taken", content->facts.taken) ||
		add_text(object, "warning", warning_of(row)) ||
		(row->matched && json_object_set_new(object, "match", json_real(row->match)));
}

static json_t *make_object(const struct row *row, const char *host, enum output_format format)
{
	const struct photo *photo = row->photo;
	json_t *object = json_object();
	int failed = photo->path && records_set_path(object, photo->path, format == OUTPUT_CSV);

	if (photo->deleted)
		failed |= json_object_set_new(object, "deleted", json_true());
	else if (photo_problem(photo))
		failed |= add_text(object, "error", photo_problem(photo));
	else
		failed |= add_picture(object, row);
	failed |= add_number(object, "id", photo->id);
	failed |= add_text(object, "host", host);
	if (!failed)
		return object;
	json_decref(object);
	return NULL;
}

json_t *rows_describe(const struct row *row, const char *host)
{
	return make_object(row, host, OUTPUT_JSONL);
}

/* One line a label, and one line for a photo that has none. */
static int write_csv(FILE *out, const char *const *columns, const json_t *object)
{
	const json_t *labels = json_object_get(object, "labels");
	int ret = 0;

	for (size_t i = 0; !ret && i < MAX(json_array_size(labels), 1); i++)
		ret = records_write_csv(out, columns, object, json_array_get(labels, i));
	return ret;
}

static int show(FILE *out, const char *before, const char *text)
{
	char *clean = text_clean(text, TEXT_TERMINAL);

	if (!clean)
		return -ENOMEM;
	fprintf(out, "%s%s", before, clean);
	free(clean);
	return 0;
}

/* Each head has a line, and all but the base are named. */
static int show_label(FILE *out, const struct row_label *label, bool starts_head)
{
	float percent = 100 * label->score;
	int ret;

	fputs(starts_head ? "\n      " : ", ", out);
	if (starts_head && strcmp(label->head, BASE_HEAD) != 0)
		fprintf(out, "%s: ", label->head);
	ret = show(out, "", label->name);
	if (label->taught)
		fputs(" (taught)", out);
	else
		fprintf(out, " %.*f%%", percent < 0.95f, percent);
	return ret;
}

static int write_for_people(FILE *out, const struct row *row, const char *host)
{
	const struct photo *photo = row->photo;
	int ret = 0;

	if (row->matched)
		fprintf(out, "%.2f  ", row->match);
	if (host)
		fprintf(out, "%s:", host);
	if (photo->path)
		ret = show(out, "", photo->path);
	else
		fprintf(out, "photo %" PRId64, photo->id);

	if (photo->deleted)
		fputs("  (deleted)", out);
	else if (!ret && photo_problem(photo))
		ret = show(out, "\n      skipped: ", photo_problem(photo));
	for (size_t i = 0; !ret && i < row->label_count; i++)
		ret = show_label(out, &row->labels[i],
				 !i || strcmp(row->labels[i].head, row->labels[i - 1].head) != 0);
	if (!ret && row->model && warning_of(row))
		ret = show(out, "\n      warning: ", warning_of(row));
	fputc('\n', out);
	return ret;
}

void rows_begin(FILE *out, enum output_format format)
{
	if (format == OUTPUT_CSV)
		records_write_csv_header(out, plain_columns);
}

void rows_begin_hosted(FILE *out, enum output_format format)
{
	if (format == OUTPUT_CSV)
		records_write_csv_header(out, hosted_columns);
}

int rows_write(FILE *out, enum output_format format, const struct row *row)
{
	return rows_write_hosted(out, format, row, NULL);
}

int rows_write_hosted(FILE *out, enum output_format format, const struct row *row, const char *host)
{
	const char *const *columns = host ? hosted_columns : plain_columns;
	json_t *object;
	int ret;

	if (format == OUTPUT_TABLE)
		return write_for_people(out, row, host);
	object = make_object(row, host, format);
	if (!object)
		return -ENOMEM;
	ret = format == OUTPUT_CSV ? write_csv(out, columns, object) :
				     records_write_json(out, object);
	json_decref(object);
	return ret;
}
