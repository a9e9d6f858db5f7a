/* SPDX-License-Identifier: MIT */
/* What every unit test includes. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "tests/support/scratch.h"

static struct error err;

/* For a call that returns a negative errno and describes it in "err". Gives its result. */
#define ok(call) check_result(call, #call)

static inline int check_result(int result, const char *call)
{
	if (result < 0) {
		fail_msg("%s: %s", call, err.message);
		abort();
	}
	return result;
}

/* From 0 to @limit - 1. Property tests seed it with srand48(), so that they repeat. */
static inline int random_below(int limit)
{
	return (int)(lrand48() % limit);
}

/* With an argument, run only the test of that name. */
#define RUN_TESTS(...)                                             \
	int main(int argc, char **argv)                            \
	{                                                          \
		const struct CMUnitTest tests[] = { __VA_ARGS__ }; \
                                                                   \
		if (argc > 1)                                      \
			cmocka_set_test_filter(argv[1]);           \
		return cmocka_run_group_tests(tests, NULL, NULL);  \
	}
