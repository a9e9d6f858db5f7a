// SPDX-License-Identifier: MIT
#include "rpc/codec.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are sent as they lie in memory");

#define END_TAG 0
#define HALF_EXPONENT 0x7c00

/* NOLINTBEGIN(misc-no-recursion): the depth is that of the tables, whatever the input. */

static uint16_t field_tag(const struct struct_field *field)
{
	uint32_t hash = field->kind;

	for (const char *at = field->name; *at; at++)
		hash = hash * 31 + (uint8_t)*at;
	return 1 + hash % 65521;
}

static void put_number(struct bytes *out, uint64_t number)
{
	uint8_t digits[10];
	size_t count = 0;

	for (; number >= 0x80; number >>= 7)
		digits[count++] = number | 0x80;
	digits[count++] = number;
	bytes_add(out, digits, count);
}

/* The length counts the final zero, which leaves a length of 0 for NULL. */
static void put_text(struct bytes *out, const char *text)
{
	size_t size = text ? strlen(text) + 1 : 0;

	put_number(out, size);
	bytes_add(out, text, size);
}

static void put_document(struct bytes *out, const json_t *document)
{
	char *text = json_dumps(document, JSON_COMPACT | JSON_ENCODE_ANY);

	out->failed |= document && !text;
	put_text(out, text);
	free(text);
}

static void put_field(struct bytes *out, const struct struct_field *field, const void *value)
{
	const void *member = field_member(field, value);
	const struct word_list *words = member;
	const struct slice *slice = member;
	const char *items;
	uint64_t bits;

	switch (field->kind) {
	case FIELD_KIND_INTEGER:
		/* The sign goes in the lowest bit, so that -1 is short too. */
		bits = field_get_integer(field, value);
		put_number(out, bits << 1 ^ -(bits >> 63));
		break;
	case FIELD_KIND_BOOL:
	case FIELD_KIND_FLOAT:
	case FIELD_KIND_RAW:
		bytes_add(out, member, field->size);
		break;
	case FIELD_KIND_TEXT:
		put_text(out, field_get_pointer(field, value));
		break;
	case FIELD_KIND_WORDS:
		put_number(out, words->count);
		for (size_t i = 0; i < words->count; i++)
			put_text(out, words->words[i]);
		break;
	case FIELD_KIND_BYTES:
		put_number(out, slice->size);
		bytes_add(out, slice->data, slice->size);
		break;
	case FIELD_KIND_ARRAY:
	case FIELD_KIND_FLOATS:
	case FIELD_KIND_HALVES:
		put_number(out, *field_count(field, value));
		bytes_add(out, field_get_pointer(field, value),
			  *field_count(field, value) * field->item_size);
		break;
	case FIELD_KIND_STRUCT:
		codec_encode(out, field->type, member);
		break;
	case FIELD_KIND_POINTER:
		items = field_get_pointer(field, value);
		put_number(out, items != NULL);
		if (items)
			codec_encode(out, field->type, items);
		break;
	case FIELD_KIND_LIST:
		items = field_get_pointer(field, value);
		put_number(out, *field_count(field, value));
		for (size_t i = 0; i < *field_count(field, value); i++)
			codec_encode(out, field->type, items + i * field->item_size);
		break;
	case FIELD_KIND_JSON:
		put_document(out, field_get_pointer(field, value));
		break;
	}
}

void codec_encode(struct bytes *out, const struct struct_type *type, const void *value)
{
	for (size_t i = 0; type && i < type->field_count; i++) {
		bytes_add(out, &(uint16_t){ field_tag(&type->fields[i]) }, sizeof(uint16_t));
		put_field(out, &type->fields[i], value);
	}
	bytes_add(out, &(uint16_t){ END_TAG }, sizeof(uint16_t));
}

/* The functions that take a field return false if it is cut short or invalid. */
struct decoder {
	struct slice *in;
	struct memory_pool *pool;
	struct error *err;
	bool described; /* @err names the field that is wrong */
};

static bool take_struct(struct decoder *decoder, const struct struct_type *type, void *value);

static bool take_number(struct decoder *decoder, uint64_t *number)
{
	uint8_t digit;

	*number = 0;
	for (int shift = 0; shift < 64 && slice_take(decoder->in, &digit, 1); shift += 7) {
		*number |= (uint64_t)(digit & 0x7f) << shift;
		if (digit < 0x80)
			return shift < 63 || digit <= 1;
	}
	return false;
}

/* A count of things that each take @least_size bytes or more, and so must fit the input. */
static bool take_count(struct decoder *decoder, int64_t most, size_t least_size, size_t *count)
{
	uint64_t number;

	if (!take_number(decoder, &number) || number > decoder->in->size / least_size)
		return false;
	*count = number;
	return !most || number <= (uint64_t)most;
}

static bool take_integer(struct decoder *decoder, const struct struct_field *field, void *value)
{
	uint64_t bits;
	int64_t number;

	if (!take_number(decoder, &bits))
		return false;
	number = (int64_t)(bits >> 1 ^ -(bits & 1));
	field_set_integer(field, value, number);
	/* The last test is for a range that is wider than its member. */
	return number >= field->least && number <= field->most &&
		field_get_integer(field, value) == number;
}

static bool take_float(struct decoder *decoder, const struct struct_field *field, void *value)
{
	double number;

	if (!slice_take(decoder->in, field_member(field, value), field->size))
		return false;
	number = field_get_float(field, value);
	return isfinite(number) && number >= field->lowest && number <= field->highest;
}

static bool take_string(struct decoder *decoder, const struct struct_field *field,
			const char **text)
{
	size_t size;

	*text = NULL;
	if (!take_count(decoder, 0, 1, &size))
		return false;
	if (!size)
		return field->optional;
	*text = (const char *)decoder->in->data;
	slice_take(decoder->in, NULL, size);
	if (strnlen(*text, size) != size - 1)
		return false;
	if (field->is_path && (**text != '/' || size > PATH_MAX))
		return false;
	return !field->check || !field->check(*text, decoder->err);
}

static bool take_text(struct decoder *decoder, const struct struct_field *field, void *value)
{
	const char *text;

	if (!take_string(decoder, field, &text))
		return false;
	if (text && field->most && strlen(text) > (size_t)field->most)
		return false;
	if (!field->is_char_array) {
		field_set_pointer(field, value, text);
		return true;
	}
	if (!text || strlen(text) >= field->size)
		return false;
	memcpy(field_member(field, value), text, strlen(text));
	return true;
}

static bool take_words(struct decoder *decoder, const struct struct_field *field, void *value)
{
	struct word_list *list = field_member(field, value);
	size_t count;

	if (!take_count(decoder, field->most, 2, &count))
		return false;
	list->words = pool_calloc(decoder->pool, count, sizeof(*list->words));
	for (const char *word; list->words && list->count < count;) {
		if (!take_string(decoder, field, &word) || !word)
			return false;
		list->words[list->count++] = (char *)word;
	}
	return list->words;
}

static bool take_bytes(struct decoder *decoder, const struct struct_field *field, void *value)
{
	struct slice *slice = field_member(field, value);

	if (!take_count(decoder, field->most, 1, &slice->size))
		return false;
	slice->data = decoder->in->data;
	return slice_take(decoder->in, NULL, slice->size);
}

/* An array is copied, since the input has no alignment. */
static bool take_array(struct decoder *decoder, const struct struct_field *field, void *value)
{
	size_t count, size, infinite = 0;
	const uint16_t *halves;
	const float *floats;

	if (!take_count(decoder, field->most, field->item_size, &count))
		return false;
	if (!count)
		return true;
	size = count * field->item_size;
	floats = pool_copy(decoder->pool, decoder->in->data, size);
	if (!floats)
		return false;
	halves = (const void *)floats;
	slice_take(decoder->in, NULL, size);
	field_set_pointer(field, value, floats);
	*field_count(field, value) = count;

	if (field->kind == FIELD_KIND_FLOATS)
		for (size_t i = 0; i < size / sizeof(*floats); i++)
			infinite += !isfinite(floats[i]);
	if (field->kind == FIELD_KIND_HALVES)
		for (size_t i = 0; i < size / sizeof(*halves); i++)
			infinite += (halves[i] & HALF_EXPONENT) == HALF_EXPONENT;
	return !infinite;
}

static bool take_pointer(struct decoder *decoder, const struct struct_field *field, void *value)
{
	size_t present;
	void *target;

	if (!take_count(decoder, 1, 1, &present))
		return false;
	if (!present)
		return field->optional;
	target = pool_calloc(decoder->pool, 1, field->type->size);
	field_set_pointer(field, value, target);
	return target && take_struct(decoder, field->type, target);
}

/* The list grows as its items prove valid, so a count alone claims no memory. */
static bool take_list(struct decoder *decoder, const struct struct_field *field, void *value)
{
	size_t *taken = field_count(field, value), count;

	if (!take_count(decoder, field->most, 1, &count))
		return false;
	for (; *taken < count; ++*taken) {
		void *item = pool_grow(decoder->pool, field_member(field, value), *taken,
				       field->item_size);

		if (!item || !take_struct(decoder, field->type, item))
			return false;
	}
	return true;
}

static bool take_document(struct decoder *decoder, const struct struct_field *field, void *value)
{
	const char *text;
	json_t *document;

	if (!take_string(decoder, field, &text))
		return false;
	if (!text)
		return true;
	if (field->most && strlen(text) > (size_t)field->most)
		return false;
	document = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
	if (!document || !pool_adopt_json(decoder->pool, document))
		return false;
	field_set_pointer(field, value, document);
	return true;
}

static bool take_field(struct decoder *decoder, const struct struct_field *field, void *value)
{
	uint8_t flag;

	switch (field->kind) {
	case FIELD_KIND_INTEGER:
		return take_integer(decoder, field, value);
	case FIELD_KIND_BOOL:
		if (!slice_take(decoder->in, &flag, 1) || flag > 1)
			return false;
		*(bool *)field_member(field, value) = flag;
		return true;
	case FIELD_KIND_FLOAT:
		return take_float(decoder, field, value);
	case FIELD_KIND_TEXT:
		return take_text(decoder, field, value);
	case FIELD_KIND_WORDS:
		return take_words(decoder, field, value);
	case FIELD_KIND_RAW:
		return slice_take(decoder->in, field_member(field, value), field->size);
	case FIELD_KIND_BYTES:
		return take_bytes(decoder, field, value);
	case FIELD_KIND_ARRAY:
	case FIELD_KIND_FLOATS:
	case FIELD_KIND_HALVES:
		return take_array(decoder, field, value);
	case FIELD_KIND_STRUCT:
		return take_struct(decoder, field->type, field_member(field, value));
	case FIELD_KIND_POINTER:
		return take_pointer(decoder, field, value);
	case FIELD_KIND_LIST:
		return take_list(decoder, field, value);
	case FIELD_KIND_JSON:
		return take_document(decoder, field, value);
	}
	return false;
}

/* The innermost field that is wrong is the one to name. Returns false. */
static bool describe(struct decoder *decoder, const struct struct_type *type, const char *field,
		     const char *fault)
{
	if (!decoder->described)
		error_format(decoder->err, "the field '%s' of %s %s", field, type->name, fault);
	decoder->described = true;
	return false;
}

static bool take_tag(struct decoder *decoder, uint16_t wanted)
{
	uint16_t tag;

	return slice_take(decoder->in, &tag, sizeof(tag)) && tag == wanted;
}

/* @value is zeroed already. */
static bool take_struct(struct decoder *decoder, const struct struct_type *type, void *value)
{
	for (size_t i = 0; i < type->field_count; i++) {
		const struct struct_field *field = &type->fields[i];

		if (!take_tag(decoder, field_tag(field)))
			return describe(decoder, type, field->name,
					"is missing, or of another kind");
		if (!take_field(decoder, field, value))
			return describe(decoder, type, field->name, "is cut short or out of range");
	}
	if (!take_tag(decoder, END_TAG))
		error_format(decoder->err, "%s is cut short, or has a field too many", type->name);
	else if (!type->check || !type->check(value, decoder->err))
		return true;
	decoder->described = true;
	return false;
}

/* NOLINTEND(misc-no-recursion) */

int codec_take(struct slice *in, const struct struct_type *type, void *value,
	       struct memory_pool *pool, struct error *err)
{
	static const struct struct_type nothing = { .name = "an empty message" };
	struct decoder decoder = { .in = in, .pool = pool, .err = err };

	if (type)
		memset(value, 0, type->size);
	if (take_struct(&decoder, type ?: &nothing, value))
		return 0;
	if (pool->failed)
		return error_memory(err);
	return error_wrap(err, ERROR_MALFORMED, "a malformed message");
}

int codec_decode(struct slice in, const struct struct_type *type, void *value,
		 struct memory_pool *pool, struct error *err)
{
	int ret = codec_take(&in, type, value, pool, err);

	if (!ret && in.size)
		return error_malformed(err, "more follows its last field");
	return ret;
}

int codec_check(const struct struct_type *type, const void *value, struct error *err)
{
	struct memory_pool pool = { 0 };
	void *copy = pool_calloc(&pool, 1, type->size);
	struct bytes encoded = { 0 };
	int ret;

	codec_encode(&encoded, type, value);
	if (copy && !encoded.failed)
		ret = codec_decode(bytes_slice(&encoded), type, copy, &pool, err);
	else
		ret = error_memory(err);
	bytes_release(&encoded);
	pool_release(&pool);
	return ret;
}
