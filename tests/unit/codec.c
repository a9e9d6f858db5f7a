// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include "tests/support/codec_sample.h"

static struct memory_pool pool;
static struct sample received;

/* Encode @value as @sent_as, and decode it as a sample. */
static int send_as(const struct struct_type *sent_as, const struct sample *value)
{
	struct bytes bytes = { 0 };

	codec_encode(&bytes, sent_as, value);
	pool_adopt(&pool, bytes.data);
	return codec_decode(bytes_slice(&bytes), &sample_type, &received, &pool, &err);
}

static void every_kind_of_field_arrives_as_it_was_sent(void **state)
{
	struct sample sent = sample_make(&pool);

	assert_int_equal(send_as(&sample_type, &sent), 0);
	assert_true(received.small == -3 && received.first == 7 && received.last == UINT32_MAX);
	assert_true(received.wide == INT64_MIN && received.flag && !received.note);
	assert_true(received.score == sent.score && received.seconds == sent.seconds);
	assert_string_equal(received.path, sent.path);
	assert_string_equal(received.code, sent.code);
	assert_true(received.roots.count == 2 && !strcmp(received.roots.words[1], "/b"));
	assert_true(digest_equal(&received.digest, &sent.digest));
	assert_true(received.run.size == 4 && !memcmp(received.run.data, "a\0bc", 4));
	assert_true(received.hash_count == 2 && received.hashes[0] == UINT64_MAX);
	assert_true(received.float_count == 2 && received.floats[1] == sent.floats[1]);
	assert_true(received.half_count == 2 && received.halves[1] == sent.halves[1]);
	assert_true(received.inner.count == 1 && received.other->count == 300);
	assert_true(received.item_count == 3 && received.items[2].count == FIELD_COUNT_LIMIT);
	assert_string_equal(received.items[2].name, "\xff");
	assert_true(json_equal(received.document, sent.document));
	pool_release(&pool);
}

static void a_copy_shares_no_memory_with_its_source(void **state)
{
	struct sample sent = sample_make(&pool), copy;
	struct bytes before = { 0 }, after = { 0 };
	struct memory_pool own = { 0 };

	codec_encode(&before, &sample_type, &sent);
	assert_int_equal(send_as(&sample_type, &sent), 0);
	struct_copy(&sample_type, &copy, &received, &own);
	pool_release(&pool);
	codec_encode(&after, &sample_type, &copy);
	assert_int_equal(after.size, before.size);
	assert_memory_equal(after.data, before.data, before.size);
	bytes_release(&before);
	bytes_release(&after);
	pool_release(&own);
}

#define assert_refused(change, named)                                            \
	do {                                                                     \
		struct sample sent = sample_make(&pool);                         \
                                                                                 \
		change;                                                          \
		assert_int_equal(send_as(&sample_type, &sent), ERROR_MALFORMED); \
		assert_non_null(strstr(err.message, named));                     \
	} while (0)

static void a_value_out_of_range_is_refused_by_name(void **state)
{
	assert_refused(sent.small = -4, "'small'");
	assert_refused(sent.score = 1.5f, "'score'");
	assert_refused(sent.seconds = INFINITY, "'seconds'");
	assert_refused(sent.path = "a.jpg", "'path'");
	assert_refused(sent.path = NULL, "'path'");
	assert_refused(sent.code[0] = '!', "'code'");
	assert_refused(sent.roots.count++, "'roots'");
	assert_refused(sent.run.size++, "'run'");
	assert_refused(sent.float_count++, "'floats'");
	assert_refused(sent.half_count++, "'halves'");
	assert_refused(sent.item_count++, "'items'");
	assert_refused(sent.other = NULL, "'other'");
	assert_refused(sent.inner.name = "123456789", "'name' of struct sample_item");
	assert_refused(sent.last = 6, "it runs backwards");
	pool_release(&pool);
}

static void a_missing_extra_or_mistyped_field_is_refused(void **state)
{
	struct struct_field fields[ARRAY_SIZE(sample_fields) + 1];
	struct struct_type other = sample_type;
	struct sample sent = sample_make(&pool);

	memcpy(fields, sample_fields, sizeof(sample_fields));
	fields[ARRAY_SIZE(sample_fields)] = fields[0];
	other.fields = fields;
	other.field_count--;
	assert_int_equal(send_as(&other, &sent), ERROR_MALFORMED);
	other.field_count += 2;
	assert_int_equal(send_as(&other, &sent), ERROR_MALFORMED);
	other.field_count--;
	assert_int_equal(send_as(&other, &sent), 0);
	fields[1].name = "frist";
	assert_int_equal(send_as(&other, &sent), ERROR_MALFORMED);
	fields[1] = sample_fields[1];
	fields[4].kind = FIELD_KIND_RAW;
	assert_int_equal(send_as(&other, &sent), ERROR_MALFORMED);
	assert_non_null(strstr(err.message, "'flag'"));
	pool_release(&pool);
}

static void a_message_of_any_other_length_is_refused(void **state)
{
	struct sample sent = sample_make(&pool);
	struct bytes bytes = { 0 };

	codec_encode(&bytes, &sample_type, &sent);
	bytes_add(&bytes, "", 1);
	for (size_t size = 0; size <= bytes.size; size++) {
		struct slice cut = { .data = pool_copy(&pool, bytes.data, size), .size = size };

		assert_int_equal(codec_decode(cut, &sample_type, &received, &pool, &err),
				 size == bytes.size - 1 ? 0 : ERROR_MALFORMED);
	}
	bytes_release(&bytes);
	pool_release(&pool);
}

RUN_TESTS(cmocka_unit_test(every_kind_of_field_arrives_as_it_was_sent),
	  cmocka_unit_test(a_copy_shares_no_memory_with_its_source),
	  cmocka_unit_test(a_value_out_of_range_is_refused_by_name),
	  cmocka_unit_test(a_missing_extra_or_mistyped_field_is_refused),
	  cmocka_unit_test(a_message_of_any_other_length_is_refused))
