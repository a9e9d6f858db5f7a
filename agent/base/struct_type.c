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

/* NOLINTNEXTLINE(misc-no-recursion): no struct contains itself. */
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
