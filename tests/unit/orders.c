// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include "exchange/cargo.h"

/* Its path, label, no group, head, three flags, digest and line. */
#define RELEASED_LESSON                     \
	"\1/a.jpg\0\1cat\0\0\1pets\0\1\0\1" \
	"0123456789abcdef0123456789abcdef"  \
	"\7\0\0\0\0\0\0\0"

static void an_order_to_teach_that_release_0_1_0_left_is_read(void **state)
{
	static const uint8_t stored[] = RELEASED_LESSON RELEASED_LESSON;
	struct cargo cargo = { .rest = { stored, sizeof(stored) - 1 } };

	for (int i = 0; i < 2; i++) {
		struct lesson lesson;

		cargo_take_lesson(&cargo, &lesson);
		ok(cargo_check(&cargo, &err));
		assert_string_equal(lesson.path, "/a.jpg");
		assert_string_equal(lesson.label, "cat");
		assert_string_equal(lesson.head, "pets");
		assert_true(lesson.negative && !lesson.flagged && lesson.pinned);
		assert_memory_equal(&lesson.digest, "0123456789abcdef0123456789abcdef",
				    DIGEST_SIZE);
		assert_int_equal(lesson.line, 7);
	}
	assert_false(cargo_more(&cargo));
}

RUN_TESTS(cmocka_unit_test(an_order_to_teach_that_release_0_1_0_left_is_read))
