// SPDX-License-Identifier: MIT
#include "base/memory_pool.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

struct pool_entry {
	void *pointer;
	bool is_json;
};

static void free_entry(struct pool_entry entry)
{
	if (entry.is_json)
		json_decref(entry.pointer);
	else
		free(entry.pointer);
}

static void *adopt(struct memory_pool *pool, struct pool_entry entry)
{
	struct pool_entry *added = NULL;

	if (entry.pointer)
		added = array_append(pool->entries, pool->count);
	if (!added) {
		free_entry(entry);
		pool->failed = true;
		return NULL;
	}
	*added = entry;
	return entry.pointer;
}

void *pool_adopt(struct memory_pool *pool, void *allocated)
{
	return adopt(pool, (struct pool_entry){ .pointer = allocated });
}

json_t *pool_adopt_json(struct memory_pool *pool, json_t *value)
{
	return adopt(pool, (struct pool_entry){ .pointer = value, .is_json = true });
}

void *pool_calloc(struct memory_pool *pool, size_t count, size_t item_size)
{
	return pool_adopt(pool, calloc(MAX(count, 1), MAX(item_size, 1)));
}

void *pool_copy(struct memory_pool *pool, const void *data, size_t size)
{
	void *copy = pool_adopt(pool, malloc(MAX(size, 1)));

	if (copy && size)
		memcpy(copy, data, size);
	return copy;
}

char *pool_copy_text(struct memory_pool *pool, const char *text)
{
	return text ? pool_copy(pool, text, strlen(text) + 1) : NULL;
}

void *pool_grow(struct memory_pool *pool, void *array_pointer, size_t count, size_t item_size)
{
	char *items;

	memcpy(&items, array_pointer, sizeof(items));

	/* The capacity is the next power of two. The smaller copies stay until the pool goes. */
	if (!(count & (count - 1))) {
		char *larger = pool_calloc(pool, 2 * count, item_size);

		if (!larger)
			return NULL;
		if (count)
			memcpy(larger, items, count * item_size);
		items = larger;
		memcpy(array_pointer, &items, sizeof(items));
	}
	return items + count * item_size;
}

void pool_append_word(struct memory_pool *pool, struct word_list *list, const char *word)
{
	char *copy = pool_copy_text(pool, word);

	if (copy && pool_append(pool, list->words, list->count))
		list->words[list->count - 1] = copy;
}

void pool_release(struct memory_pool *pool)
{
	for (size_t i = 0; i < pool->count; i++)
		free_entry(pool->entries[i]);
	free(pool->entries);
	*pool = (struct memory_pool){ 0 };
}
