/* SPDX-License-Identifier: MIT */
/* Growing arrays, held by their owner as a plain pointer and a count. */
#pragma once

#include "base/macros.h"

void *array_grow(void *array_pointer, size_t count, size_t item_size);

/*
 * Add a zeroed item and evaluate to its address, or to NULL when out of memory. The array
 * starts as NULL, may move, and is released with free().
 */
#define array_append(array, count)                                                 \
	({                                                                         \
		__typeof__(array) item_ =                                          \
			array_grow(&(array), count, sizeof(__typeof__(*(array)))); \
		if (item_)                                                         \
			(count)++;                                                 \
		item_;                                                             \
	})
