/* SPDX-License-Identifier: MIT */
/* The nouns of WordNet 3.0, as Debian's wordnet-base installs them. Any threads may share one. */
#pragma once

#include "base/macros.h"

#define WORD_SIZE 128
#define SYNSET_LINKS 32

/* The text of the four files that we read. One that is missing is empty. */
struct wordnet {
	struct wordnet_file {
		const char *text;
		size_t size;
	} index, data, exceptions, counts;
};

struct sense {
	uint32_t synset;
	unsigned long uses; /* how often it occurs in WordNet's tagged texts */
};

struct synset {
	char words[SYNSET_LINKS][WORD_SIZE]; /* with '_' for a space */
	uint32_t parents[SYNSET_LINKS];
	size_t word_count, parent_count;
};

/* From $WNSEARCHDIR, or else /usr/share/wordnet. Returns whether it is there. */
bool wordnet_open(struct wordnet *wordnet);
void wordnet_close(struct wordnet *wordnet);

/* Up to @capacity meanings of a word in any letter case, the commonest first. */
size_t wordnet_senses(const struct wordnet *wordnet, const char *word, struct sense *senses,
		      size_t capacity);

/* Guess number @guess, from 0, at the singular of @word. False when there are no more. */
bool wordnet_singular(const struct wordnet *wordnet, const char *word, int guess,
		      char singular[WORD_SIZE]);

bool wordnet_synset(const struct wordnet *wordnet, uint32_t number, struct synset *synset);
