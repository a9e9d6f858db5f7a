// SPDX-License-Identifier: MIT
#include "model/text/tokenizer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>
#include <wchar.h>

#include "base/file.h"
#include "base/text.h"
#include "model/config/config.h"
#include "model/hub/cache.h"
#include "model/text/sentencepiece.h"

#define NEXT_LINE 0x85
#define CAPITAL_DOTTED_I 0x130
#define DOT_ABOVE 0x307
#define FINAL_SIGMA 0x3c2
#define CAPITAL_SIGMA 0x3a3

/*
 * A tokenizer and its table may differ by one token in this many. The multilingual SigLIP's table
 * has 250,000 rows, and mT5's vocabulary of that size is published with 100 more tokens.
 */
#define TOKENS_PER_SPARE 100

struct tokenizer {
	struct piece_model *pieces;
	struct piece_ids ids;
	int length, rows; /* the tokens that the tower takes, and those in its table */
	bool is_gemma; /* SigLIP 2's, and not the first SigLIP's */
};

static int load_pieces(struct tokenizer *tokenizer, const char *path, struct error *err)
{
	int rows = tokenizer->rows;
	struct piece_ids *ids = &tokenizer->ids;
	size_t size;
	char *data;
	int ret = hub_verify(path, NULL, err);

	if (ret)
		return error_wrap(err, ret, "%s", path);
	ret = file_load(path, MODEL_HEADER_LIMIT, &data, &size, err);
	if (ret)
		return error_wrap(err, ret, "the model's tokenizer");
	tokenizer->pieces = piece_model_load(data, size, ids);
	free(data);
	if (!tokenizer->is_gemma)
		ids->padding = ids->end;
	if (!tokenizer->pieces || ids->end < 0 || ids->padding < 0)
		return error_set(err, -EBADMSG,
				 "%s: the tokenizer is damaged: it is not a SentencePiece model",
				 path);
	if (abs(ids->count - rows) > rows / TOKENS_PER_SPARE || MAX(ids->end, ids->padding) >= rows)
		return error_set(
			err, -EBADMSG,
			"%s: the tokenizer is cut short or another model's: it has %s tokens, "
			"not %s",
			path, text_number(ids->count), text_number(rows));
	return 0;
}

/* The file's name tells the two families apart. */
static int find_file(char path[PATH_MAX], bool *is_gemma, const char *folder, struct error *err)
{
	int ret = path_format(path, err, "%s/" SIGLIP_TOKENIZER_FILE, folder);

	if (ret || !access(path, F_OK))
		return ret;
	*is_gemma = true;
	ret = path_format(path, err, "%s/" GEMMA_TOKENIZER_FILE, folder);
	if (!ret && access(path, F_OK) && errno == ENOENT)
		return error_set(err, -ENOENT,
				 "%s: the tokenizer is missing: copy " GEMMA_TOKENIZER_FILE
				 " (SigLIP 2) or " SIGLIP_TOKENIZER_FILE
				 " (SigLIP) from the original model",
				 folder);
	return ret;
}

int tokenizer_open(struct tokenizer **result, const char *folder, const struct text_tower *tower,
		   struct error *err)
{
	struct tokenizer *tokenizer = calloc(1, sizeof(*tokenizer));
	char path[PATH_MAX];
	int ret;

	*result = NULL;
	if (!tokenizer)
		return error_memory(err);
	tokenizer->length = (int)text_tower_length(tower);
	tokenizer->rows = tower->tokens.dims[0];
	ret = find_file(path, &tokenizer->is_gemma, folder, err);
	if (!ret)
		ret = load_pieces(tokenizer, path, err);
	if (ret)
		tokenizer_close(tokenizer);
	else
		*result = tokenizer;
	return ret;
}

void tokenizer_close(struct tokenizer *tokenizer)
{
	if (tokenizer)
		piece_model_free(tokenizer->pieces);
	free(tokenizer);
}

static bool has_case(int32_t character)
{
	utf8proc_category_t category = utf8proc_category(character);

	return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

/* Unicode's Case_Ignorable: marks, modifiers, and the punctuation that a word may have inside. */
static bool is_within_word(int32_t character)
{
	static const wchar_t punctuation[] = L"'.:\u00b7\u0387\u2018\u2019\u2024\u2027";
	utf8proc_category_t category = utf8proc_category(character);

	return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
		category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
		category == UTF8PROC_CATEGORY_SK || (character && wcschr(punctuation, character));
}

static bool word_goes_on(const char *text)
{
	int32_t next = 0;

	while (*text && (!next || is_within_word(next)))
		next = (int32_t)text_next(&text);
	return has_case(next);
}

static bool is_blank(int32_t character)
{
	utf8proc_category_t category = utf8proc_category(character);

	return (character < 128 && isspace(character)) || character == NEXT_LINE ||
		(category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/*
 * Both families learned from lower case, by Unicode's full mapping. The first also saw no ASCII
 * punctuation. @out has room for twice the bytes of @text.
 */
static void normalise(char *out, const char *text, bool keeps_punctuation)
{
	utf8proc_uint8_t *end = (utf8proc_uint8_t *)out;
	bool in_word = false;

	while (*text) {
		int32_t character = (int32_t)text_next(&text), lower = utf8proc_tolower(character);

		if (character == CAPITAL_SIGMA && in_word && !word_goes_on(text))
			lower = FINAL_SIGMA;
		in_word = has_case(character) || (in_word && is_within_word(character));
		if (!keeps_punctuation && character < 128 && ispunct(character))
			continue;
		if (!keeps_punctuation && is_blank(character))
			lower = ' ';
		end += utf8proc_encode_char(lower, end);
		if (character == CAPITAL_DOTTED_I)
			end += utf8proc_encode_char(DOT_ABOVE, end);
	}
	*end = '\0';
}

int tokenizer_encode(const struct tokenizer *tokenizer, int ids[TEXT_LENGTH_LIMIT],
		     const char *text, struct error *err)
{
	int count, most = tokenizer->length - 1;
	char *normal;

	for (const char *rest = text; *rest;)
		if (text_next(&rest) == TEXT_INVALID)
			return error_set(err, ERROR_BAD_TEXT, "the text is not valid UTF-8");
	normal = malloc(2 * strlen(text) + 1);
	if (!normal)
		return error_memory(err);
	normalise(normal, text, tokenizer->is_gemma);
	count = piece_model_encode(tokenizer->pieces, normal, ids, most);
	free(normal);
	if (count < 0)
		return error_set(err, -EBADMSG, "the model's tokenizer is damaged");
	if (!count)
		return error_set(err, ERROR_BAD_TEXT, "the text has no words");
	if (count > most)
		return error_set(
			err, ERROR_BAD_TEXT,
			"the text is too long: it has %d tokens (words or parts of words), "
			"and the model reads %d",
			count, most);
	for (int i = 0; i < count; i++)
		if (ids[i] >= tokenizer->rows)
			return error_set(err, ERROR_BAD_TEXT,
					 "the text has a token that the model does not know");
	ids[count] = tokenizer->ids.end;
	for (int i = count + 1; i < tokenizer->length; i++)
		ids[i] = tokenizer->ids.padding;
	return count;
}
