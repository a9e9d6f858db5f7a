/* SPDX-License-Identifier: MIT */
/* Which of a head's classes somebody means by a word. */
#pragma once

#include "base/photo.h"
#include "base/word_list.h"
#include "search/wordnet.h"

#define SUGGESTION_COUNT 5

/* Whether @word is the class's name, a synonym, or its number as ImageNet's folders have it. */
bool words_name_class(const char *word, const struct class_name *class);

/*
 * Set @meant[i] for each class that has @word as a name or a synonym, or that is a kind of what
 * the word usually means. Returns how many that is.
 */
size_t words_match(const struct wordnet *wordnet, const char *word,
		   const struct class_name *classes, size_t class_count, bool *meant);

/* Add to @names the name of each of @ancestors, which is as in struct class_name: nearest first. */
int words_list_ancestors(struct word_list *names, const char *ancestors, struct error *err);

/* Likewise for the everyday things that a class with this @synset is a kind of. */
int words_list_categories(struct word_list *names, const struct wordnet *wordnet, uint32_t synset,
			  struct error *err);

/* Starts zeroed. */
struct suggestions {
	struct suggestion {
		char word[WORD_SIZE];
		size_t distance;
	} best[SUGGESTION_COUNT]; /* the closest first */
	size_t count;
};

/* Add words like @word that would match some of the classes. */
void words_suggest(const struct wordnet *wordnet, const char *word,
		   const struct class_name *classes, size_t class_count,
		   struct suggestions *suggestions);
