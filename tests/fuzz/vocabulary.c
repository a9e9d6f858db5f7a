// SPDX-License-Identifier: MIT
/* The input is a vocabulary's text. */
#include "tests/fuzz/fuzz.h"

#include "base/text.h"
#include "head/vocabulary.h"

static void require_printable(const char *text)
{
	while (*text) {
		uint32_t character = text_next(&text);

		require(character != TEXT_INVALID && !text_is_control(character));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);
	struct class_name *classes;
	struct error err;
	size_t count;
	int ret = vocabulary_parse(&classes, &count, text, &err);

	require(ret || (count && count <= VOCABULARY_ENTRY_LIMIT));
	for (size_t i = 0; !ret && i < count; i++) {
		require(*classes[i].name && strlen(classes[i].name) <= LABEL_LENGTH_LIMIT);
		require(!strncmp(classes[i].synonyms, classes[i].name, strlen(classes[i].name)));
		require_printable(classes[i].synonyms);
		require(!i || !text_same_words(classes[i - 1].name, classes[i].name));
	}
	class_names_free(classes, count);
	free(text);
	return 0;
}
