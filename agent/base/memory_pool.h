/* SPDX-License-Identifier: MIT */
/*
 * Memory that is freed all at once, for values that hold many pointers: requests, records and
 * results. A pool starts zeroed, and is for one thread at a time.
 */
#pragma once

#include <jansson.h>

#include "base/word_list.h"

struct memory_pool {
	struct pool_entry *entries;
	size_t count;
	bool failed; /* memory has run out, and one of these functions has returned NULL */
};

/* Returns zeroed memory for @count items, which may be none. */
void *pool_calloc(struct memory_pool *pool, size_t count, size_t item_size);
void *pool_copy(struct memory_pool *pool, const void *data, size_t size);

/* A @text of NULL gives NULL, and is no failure. */
char *pool_copy_text(struct memory_pool *pool, const char *text);

/* These take over their argument and return it. NULL counts as a want of memory. */
void *pool_adopt(struct memory_pool *pool, void *allocated);
json_t *pool_adopt_json(struct memory_pool *pool, json_t *value);

void *pool_grow(struct memory_pool *pool, void *array_pointer, size_t count, size_t item_size);

/* As array_append(). The array must have started as NULL, and have grown only by this. */
#define pool_append(pool, array, count)                                                 \
	({                                                                              \
		__typeof__(array) item_ =                                               \
			pool_grow(pool, &(array), count, sizeof(__typeof__(*(array)))); \
		if (item_)                                                              \
			(count)++;                                                      \
		item_;                                                                  \
	})

/* Add a copy of @word to a list that has grown only by this. A want of memory shows in @pool. */
void pool_append_word(struct memory_pool *pool, struct word_list *list, const char *word);

/* The pool is empty afterwards, and may be used again. */
void pool_release(struct memory_pool *pool);
