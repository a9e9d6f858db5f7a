/* SPDX-License-Identifier: MIT */
/* A list of strings. It starts zeroed, and either borrows all of them or owns all of them. */
#pragma once

#include "base/error.h"

struct word_list {
	char **words;
	size_t count;
};

bool word_list_has(const struct word_list *list, const char *word);
void word_list_sort(struct word_list *list);

/* For a list that owns its strings. */
int word_list_add_copy(struct word_list *list, const char *word, struct error *err);
/* If @word is not in the list, a copy is added. */
int word_list_move_to_end(struct word_list *list, const char *word, struct error *err);
void word_list_release(struct word_list *list);
