// SPDX-License-Identifier: MIT
/* The input is a word, then WordNet's four files, with NULs between. */
#include "tests/fuzz/fuzz.h"

#include "search/words.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct class_name classes[] = { { "pug", "pug, pug-dog", 1 },
					{ "x", "x", 60 },
					{ "", "", 0 } };
	struct suggestions suggestions = { 0 };
	const char *at = (const char *)data, *end = at + size;
	struct wordnet_file parts[5];
	bool meant[ARRAY_SIZE(classes)];
	struct wordnet wordnet;
	char *word;

	/* Each in a block of its own, so that the sanitizer sees a read past its end. */
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		size_t length = strnlen(at, end - at);

		parts[i] =
			(struct wordnet_file){ .text = memcpy(malloc(length + !length), at, length),
					       .size = length };
		at += MIN(length + 1, (size_t)(end - at));
	}
	wordnet = (struct wordnet){
		.index = parts[1], .data = parts[2], .exceptions = parts[3], .counts = parts[4]
	};
	word = strndup(parts[0].text, parts[0].size);

	require(words_match(&wordnet, word, classes, ARRAY_SIZE(classes), meant) <=
		ARRAY_SIZE(classes));
	words_suggest(&wordnet, word, classes, ARRAY_SIZE(classes), &suggestions);
	require(suggestions.count <= SUGGESTION_COUNT);
	free(word);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		free((void *)parts[i].text);
	return 0;
}
