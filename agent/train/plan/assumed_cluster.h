/* SPDX-License-Identifier: MIT */
/* A cluster as a user describes it to the planner. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PLAN_STORE_LIMIT 10000
#define PLAN_EXAMPLE_LIMIT (1 << 28)

/* What is 0 stays as it was measured. */
struct supposition {
	int64_t stores, examples, classes, link_bits, photo_size;
	bool cold;
};

static inline bool supposition_is_given(const struct supposition *given)
{
	return given->stores || given->examples || given->classes || given->link_bits ||
		given->photo_size || given->cold;
}
