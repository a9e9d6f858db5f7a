// SPDX-License-Identifier: MIT
/*
 * The request, the record or the result of any operation, as another host might send it. Whatever
 * is accepted can be merged, ordered and printed, and harms no terminal.
 */
#include "tests/fuzz/fuzz.h"

#include "base/text.h"
#include "exchange/rows.h"
#include "ops/common_types.h"
#include "ops/operation.h"
#include "rpc/codec.h"

/* NOLINTNEXTLINE(misc-no-recursion): the depth is that of the tables. */
static void *make_sample(const struct struct_type *type, void *value, struct memory_pool *pool)
{
	for (size_t i = 0; i < type->field_count; i++) {
		const struct struct_field *field = &type->fields[i];
		const char *text = field->is_path ? "/a/=\x1b[2J\xe9.jpg" : "custom";

		if (field->kind == FIELD_KIND_INTEGER)
			field_set_integer(field, value, MIN(MAX(field->least, 1), field->most));
		else if (field->kind == FIELD_KIND_TEXT && field->is_char_array)
			text_copy_sized(field_member(field, value), field->size, text);
		else if (field->kind == FIELD_KIND_TEXT)
			field_set_pointer(field, value, text);
		else if (field->kind == FIELD_KIND_JSON)
			field_set_pointer(field, value, pool_adopt_json(pool, json_object()));
		else if (field->kind == FIELD_KIND_STRUCT)
			make_sample(field->type, field_member(field, value), pool);
		else if (field->type)
			field_set_pointer(field, value,
					  make_sample(field->type,
						      pool_calloc(pool, 1, field->type->size),
						      pool));
		else if (field->item_size)
			field_set_pointer(field, value, pool_calloc(pool, 1, field->item_size));
		if (field->item_size)
			*field_count(field, value) = 1;
	}
	return value;
}

static void check_output(const struct row *row, enum output_format format)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	require(!rows_write_hosted(out, format, row, "store") && !fclose(out));
	for (const char *at = text; *at;) {
		uint32_t character = text_next(&at);

		require(character != TEXT_INVALID);
		require(!text_is_control(character) || character == '\n' || character == '\t');
	}
	free(text);
}

static void use(const struct operation *operation, const struct struct_type *type,
		const void *value, struct memory_pool *pool)
{
	const void *results[] = { value, value };
	struct merge_input input = { .results = results, .count = 2, .pool = pool };
	struct ranked_record ranked = { .record = value };
	struct error err;

	if (operation->request)
		input.request = make_sample(operation->request,
					    pool_calloc(pool, 1, operation->request->size), pool);
	require(pool_adopt_json(pool, struct_to_json(type, value)));
	if (type == operation->result)
		operation_merge(operation, pool_calloc(pool, 1, type->size), &input, &err);
	if (type == operation->record && operation->order)
		require(!operation->order(input.request, ranked, ranked));
	if (type == &row_type)
		for (enum output_format format = OUTPUT_TABLE; format <= OUTPUT_CSV; format++)
			check_output(value, format);
}

/* The operation, which of its types, and then bits to flip in a sample, which may grow. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct operation *operation = size < 2 ? NULL : operation_at(data[0]);
	const struct struct_type *type = NULL;
	struct memory_pool pool = { 0 };
	struct bytes message = { 0 };
	struct slice exact;
	struct error err;
	void *value;
	int ret;

	require(operation_find("search"));
	if (operation)
		type = (const struct struct_type *[]){ operation->request, operation->record,
						       operation->result }[data[1] % 3];
	if (!type)
		return 0;
	value = make_sample(type, pool_calloc(&pool, 1, type->size), &pool);
	codec_encode(&message, type, value);
	for (size_t i = 0; i < size - 2; i++) {
		if (i == message.size)
			bytes_add(&message, "", 1);
		message.data[i] ^= data[2 + i];
	}
	exact = (struct slice){ .data = pool_copy(&pool, message.data, message.size),
				.size = message.size };
	ret = codec_take(&exact, type, value, &pool, &err);
	require(!ret || ret == ERROR_MALFORMED);
	if (!ret)
		use(operation, type, value, &pool);
	bytes_release(&message);
	pool_release(&pool);
	return 0;
}
