// SPDX-License-Identifier: MIT
/* The input is a text, which goes through a small tokenizer of each family. */
#include "tests/fuzz/fuzz.h"

#include "base/bytes.h"
#include "model/config/config.h"
#include "model/text/tokenizer.h"

#define LENGTH 16
#define END 1

enum piece_type {
	PIECE_NORMAL = 1,
	PIECE_UNKNOWN,
	PIECE_CONTROL,
};

static const struct {
	const char *text;
	enum piece_type type;
} pieces[] = {
	{ "<pad>", PIECE_CONTROL }, { "</s>", PIECE_CONTROL }, { "<unk>", PIECE_UNKNOWN },
	{ "\u2581", PIECE_NORMAL }, { "a", PIECE_NORMAL },     { "\u03c2", PIECE_NORMAL },
};

static const struct text_tower tower = { .tokens.dims = { ARRAY_SIZE(pieces) },
					 .positions.dims = { LENGTH } };

/* The file is a protocol buffer, of which only the list of pieces is needed. */
static struct tokenizer *open_as(const char *name)
{
	char folder[PATH_MAX], path[PATH_MAX];
	struct tokenizer *tokenizer;
	struct bytes file = { 0 };
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++) {
		uint8_t length = strlen(pieces[i].text);
		uint8_t before[] = { 0x0a, length + 4, 0x0a, length };
		uint8_t after[] = { 0x18, pieces[i].type };

		bytes_add(&file, before, sizeof(before));
		bytes_add(&file, pieces[i].text, length);
		bytes_add(&file, after, sizeof(after));
	}
	scratch_folder(folder);
	scratch_write(path, folder, name, file.data, file.size);
	require(!tokenizer_open(&tokenizer, folder, &tower, &err));
	scratch_remove(folder);
	bytes_release(&file);
	return tokenizer;
}

static void encode(const struct tokenizer *tokenizer, const char *text)
{
	int ids[TEXT_LENGTH_LIMIT];
	struct error err;
	int count = tokenizer_encode(tokenizer, ids, text, &err);

	if (count == ERROR_BAD_TEXT)
		return;
	require(count > 0 && count < LENGTH && ids[count] == END);
	for (int i = 0; i < LENGTH; i++) {
		require(ids[i] >= 0 && ids[i] < tower.tokens.dims[0]);
		require((pieces[ids[i]].type == PIECE_CONTROL) == (i >= count));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct tokenizer *gemma, *siglip;
	char *text = strndup((const char *)data, size);

	if (!gemma) {
		gemma = open_as(GEMMA_TOKENIZER_FILE);
		siglip = open_as(SIGLIP_TOKENIZER_FILE);
	}
	encode(gemma, text);
	encode(siglip, text);
	free(text);
	return 0;
}
