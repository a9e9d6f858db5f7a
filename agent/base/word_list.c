// SPDX-License-Identifier: MIT
#include "base/word_list.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

bool word_list_has(const struct word_list *list, const char *word)
{
	for (size_t i = 0; i < list->count; i++)
		if (!strcmp(list->words[i], word))
			return true;
	return false;
}

static int compare_words(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void word_list_sort(struct word_list *list)
{
	if (list->count)
		qsort(list->words, list->count, sizeof(*list->words), compare_words);
}

int word_list_add_copy(struct word_list *list, const char *word, struct error *err)
{
	char **slot = array_append(list->words, list->count);

	if (slot)
		*slot = strdup(word);
	return slot && *slot ? 0 : error_memory(err);
}

int word_list_move_to_end(struct word_list *list, const char *word, struct error *err)
{
	for (size_t i = 0; i < list->count; i++) {
		char *found = list->words[i];

		if (strcmp(found, word) != 0)
			continue;
		memmove(&list->words[i], &list->words[i + 1],
			(list->count - i - 1) * sizeof(found));
		list->words[list->count - 1] = found;
		return 0;
	}
	return word_list_add_copy(list, word, err);
}

void word_list_release(struct word_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->words[i]);
	free(list->words);
	*list = (struct word_list){ 0 };
}
