// SPDX-License-Identifier: MIT
#include "base/struct_type.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an integer's low bytes come first");

int64_t field_get_integer(const struct struct_field *field, const void *value)
{
	size_t unused_bits = 64 - 8 * field->size;
	uint64_t bits = 0;

	memcpy(&bits, field_member(field, value), field->size);
	if (field->is_signed)
		return (int64_t)(bits << unused_bits) >> unused_bits;
	return (int64_t)bits;
}

void field_set_integer(const struct struct_field *field, void *value, int64_t number)
{
	memcpy(field_member(field, value), &number, field->size);
}

double field_get_float(const struct struct_field *field, const void *value)
{
	const void *member = field_member(field, value);

	return field->size == sizeof(float) ? *(const float *)member : *(const double *)member;
}

void *field_get_pointer(const struct struct_field *field, const void *value)
{
	void *pointer = field_member(field, value);

	if (!field->is_char_array)
		memcpy(&pointer, field_member(field, value), sizeof(pointer));
	return pointer;
}

void field_set_pointer(const struct struct_field *field, void *value, const void *pointer)
{
	memcpy(field_member(field, value), &pointer, sizeof(pointer));
}

/* NOLINTBEGIN(misc-no-recursion): the depth is that of the tables. */

/* The member of @to points to the same as that of @from, until this gives it a copy. */
static void copy_field(const struct struct_field *field, void *to, const void *from,
		       struct memory_pool *pool)
{
	struct word_list *words = field_member(field, to);
	struct slice *slice = field_member(field, to);
	size_t count = field->item_size ? *field_count(field, from) : 1;
	const char *source;
	char *copy;

	if (field->kind == FIELD_KIND_STRUCT)
		struct_copy(field->type, field_member(field, to), field_member(field, from), pool);
	if (field->kind == FIELD_KIND_BYTES)
		slice->data = pool_copy(pool, slice->data, slice->size);
	if (field->kind == FIELD_KIND_WORDS) {
		words->words = pool_copy(pool, words->words, words->count * sizeof(char *));
		for (size_t i = 0; words->words && i < words->count; i++)
			words->words[i] = pool_copy_text(pool, words->words[i]);
	}
	if (field->kind == FIELD_KIND_TEXT && !field->is_char_array)
		field_set_pointer(field, to, pool_copy_text(pool, field_get_pointer(field, from)));
	if (field->kind == FIELD_KIND_JSON && field_get_pointer(field, from))
		field_set_pointer(
			field, to,
			pool_adopt_json(pool, json_deep_copy(field_get_pointer(field, from))));
	if (field_is_plain_array(field))
		field_set_pointer(
			field, to,
			pool_copy(pool, field_get_pointer(field, from), count * field->item_size));
	if (field->kind != FIELD_KIND_POINTER && field->kind != FIELD_KIND_LIST)
		return;

	source = field_get_pointer(field, from);
	copy = source ? pool_calloc(pool, count, field->type->size) : NULL;
	field_set_pointer(field, to, copy);
	for (size_t at = 0; copy && at < count * field->type->size; at += field->type->size)
		struct_copy(field->type, copy + at, source + at, pool);
}

void struct_copy(const struct struct_type *type, void *to, const void *from,
		 struct memory_pool *pool)
{
	memcpy(to, from, type->size);
	for (size_t i = 0; i < type->field_count; i++)
		copy_field(&type->fields[i], to, from, pool);
}

void struct_add_counts(const struct struct_type *type, void *total, const void *part)
{
	for (size_t i = 0; i < type->field_count; i++) {
		const struct struct_field *field = &type->fields[i];
		int64_t sum;

		if (field->kind == FIELD_KIND_STRUCT)
			struct_add_counts(field->type, field_member(field, total),
					  field_member(field, part));
		if (field->kind != FIELD_KIND_INTEGER || field->most != FIELD_COUNT_LIMIT)
			continue;
		sum = field_get_integer(field, total) + field_get_integer(field, part);
		field_set_integer(field, total, MIN(sum, FIELD_COUNT_LIMIT));
	}
}

/* NOLINTEND(misc-no-recursion) */
