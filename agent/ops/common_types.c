// SPDX-License-Identifier: MIT
#include "ops/common_types.h"

#include <time.h>

#include "exchange/records.h"
#include "ingest/pipeline.h"

/* A cosine may be rounded a little past 1. */
#define SCORE_LIMIT 1.001

int head_check_any_name(const char *name, struct error *err)
{
	return strcmp(name, BASE_HEAD) ? head_check_name(name, err) : 0;
}

static const struct struct_field photo_facts_fields[] = {
	FIELD_INT(struct photo_facts, width, 0, INT_MAX),
	FIELD_INT(struct photo_facts, height, 0, INT_MAX),
	FIELD_TEXT(struct photo_facts, taken),
	FIELD_TEXT(struct photo_facts, warning),
};
const struct struct_type photo_facts_type = STRUCT_TYPE(struct photo_facts, photo_facts_fields);

static const struct struct_field photo_fields[] = {
	FIELD_INT(struct photo, id, 0, INT64_MAX),
	FIELD_BOOL(struct photo, deleted),
	FIELD_PATH(struct photo, path, .optional = true),
	FIELD_TEXT(struct photo, error),
	FIELD_TEXT(struct photo, content.error),
	FIELD_DIGEST(struct photo, content.digest),
	FIELD_STRUCT(struct photo, content.facts, &photo_facts_type),
};

static int check_photo(const void *value, struct error *err)
{
	const struct photo *photo = value;

	return photo->path || photo->deleted ? 0 : error_set(err, -EINVAL, "a photo has no path");
}

static const struct struct_type photo_type =
	STRUCT_TYPE(struct photo, photo_fields, .check = check_photo);

static const struct struct_field row_label_fields[] = {
	FIELD_HEAD(struct row_label, head),
	FIELD_TEXT(struct row_label, name),
	FIELD_INT(struct row_label, version, 0, INT_MAX),
	FIELD_INT(struct row_label, index, -1, UINT32_MAX),
	FIELD_FLOAT(struct row_label, score, -SCORE_LIMIT, SCORE_LIMIT),
	FIELD_BOOL(struct row_label, taught),
};
static const struct struct_type row_label_type = STRUCT_TYPE(struct row_label, row_label_fields);

static const struct struct_field row_fields[] = {
	FIELD_POINTER(struct row, photo, &photo_type),
	FIELD_TEXT(struct row, model, .optional = true),
	FIELD_LIST(struct row, labels, label_count, &row_label_type),
	FIELD_BOOL(struct row, flagged),
	FIELD_BOOL(struct row, matched),
	FIELD_FLOAT(struct row, match, -SCORE_LIMIT, SCORE_LIMIT),
};
const struct struct_type row_type = STRUCT_TYPE(struct row, row_fields);

static const struct struct_field label_counts_fields[] = {
	FIELD_COUNT(struct label_counts, photos),
	FIELD_COUNT(struct label_counts, computed),
	FIELD_COUNT(struct label_counts, reused),
	FIELD_COUNT(struct label_counts, skipped),
	FIELD_COUNT(struct label_counts, gpu_computed),
	FIELD_COUNT(struct label_counts, gpu_decoded),
	FIELD_COUNT(struct label_counts, bytes_read),
	FIELD_COUNT(struct label_counts, copies_read),
	FIELD_COUNT(struct label_counts, copies_written),
	FIELD_COUNT(struct label_counts, bytes_written),
	FIELD_COUNT(struct label_counts, other_files),
	FIELD_COUNT(struct label_counts, excluded),
	FIELD_COUNT(struct label_counts, deleted),
	FIELD_COUNT(struct label_counts, unreachable),
};
const struct struct_type label_counts_type = STRUCT_TYPE(struct label_counts, label_counts_fields);

json_t *time_to_json(int64_t seconds)
{
	char text[32] = "";
	struct tm parts;

	if (gmtime_r(&(time_t){ seconds }, &parts))
		strftime(text, sizeof(text), "%FT%TZ", &parts);
	return json_string(text);
}

void append_json(json_t **list, json_t *item)
{
	if (json_array_append_new(*list, item)) {
		json_decref(*list);
		*list = NULL;
	}
}

/* NOLINTBEGIN(misc-no-recursion): the depth is that of the tables. */

static json_t *items_to_json(const struct struct_field *field, const void *value)
{
	const struct word_list *words = field_member(field, value);
	json_t *array = json_array();

	for (size_t i = 0; field->kind == FIELD_KIND_WORDS && i < words->count; i++)
		append_json(&array, records_string(words->words[i]));
	for (size_t i = 0; field->kind == FIELD_KIND_LIST && i < *field_count(field, value); i++)
		append_json(&array, struct_to_json(field->type, field_item(field, value, i)));
	return array;
}

static json_t *field_to_json(const struct struct_field *field, const void *value)
{
	char hex[DIGEST_HEX_SIZE];

	switch (field->kind) {
	case FIELD_KIND_INTEGER:
		return json_integer(field_get_integer(field, value));
	case FIELD_KIND_BOOL:
		return json_boolean(*(const bool *)field_member(field, value));
	case FIELD_KIND_FLOAT:
		return json_real(field_get_float(field, value));
	case FIELD_KIND_RAW:
		return json_string(digest_to_hex(field_member(field, value), hex));
	case FIELD_KIND_STRUCT:
		return struct_to_json(field->type, field_member(field, value));
	case FIELD_KIND_WORDS:
	case FIELD_KIND_LIST:
		return items_to_json(field, value);
	default:
		break;
	}
	if (!field_get_pointer(field, value))
		return json_null();
	if (field->kind == FIELD_KIND_TEXT)
		return records_string(field_get_pointer(field, value));
	if (field->kind == FIELD_KIND_POINTER)
		return struct_to_json(field->type, field_get_pointer(field, value));
	return json_incref(field_get_pointer(field, value));
}

json_t *struct_to_json(const struct struct_type *type, const void *value)
{
	json_t *object = json_object();

	for (size_t i = 0; i < type->field_count; i++) {
		const struct struct_field *field = &type->fields[i];

		if (field->kind == FIELD_KIND_BYTES || field_is_plain_array(field) ||
		    (field->kind == FIELD_KIND_RAW && field->size != sizeof(struct digest)))
			continue;
		if (json_object_set_new(object, field->name, field_to_json(field, value))) {
			json_decref(object);
			return NULL;
		}
	}
	return object;
}

/* NOLINTEND(misc-no-recursion) */
