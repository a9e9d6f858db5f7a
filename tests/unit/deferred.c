// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include "exchange/codec.h"

/* Its path, label, no group, head, three flags, digest and line. */
#define RELEASED_LABEL_ITEM                 \
	"\1/a.jpg\0\1cat\0\0\1pets\0\1\0\1" \
	"0123456789abcdef0123456789abcdef"  \
	"\7\0\0\0\0\0\0\0"

static void an_order_to_teach_that_release_0_1_0_left_is_read(void **state)
{
	static const uint8_t stored[] = RELEASED_LABEL_ITEM RELEASED_LABEL_ITEM;
	struct codec_reader payload = { .rest = { stored, sizeof(stored) - 1 } };

	for (int i = 0; i < 2; i++) {
		struct label_item label_item;

		codec_take_label_item(&payload, &label_item);
		ok(codec_check(&payload, &err));
		assert_string_equal(label_item.path, "/a.jpg");
		assert_string_equal(label_item.label, "cat");
		assert_string_equal(label_item.head, "pets");
		assert_true(label_item.negative && !label_item.flagged && label_item.pinned);
		assert_memory_equal(&label_item.digest, "0123456789abcdef0123456789abcdef",
				    DIGEST_SIZE);
		assert_int_equal(label_item.line, 7);
	}
	assert_false(codec_more(&payload));
}

RUN_TESTS(cmocka_unit_test(an_order_to_teach_that_release_0_1_0_left_is_read))
