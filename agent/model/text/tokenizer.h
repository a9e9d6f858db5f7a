/* SPDX-License-Identifier: MIT */
/* Text to token ids, as an image-text model was trained to get them. Any threads may share one. */
#pragma once

#include "model/text/tower.h"

/* The text is not UTF-8, has no words, or has too many. */
#define ERROR_BAD_TEXT (-EILSEQ)

struct tokenizer;

/* From the file in the model's @folder. @tower must outlive it. */
int tokenizer_open(struct tokenizer **tokenizer, const char *folder, const struct text_tower *tower,
		   struct error *err);
void tokenizer_close(struct tokenizer *tokenizer);

/* Fill all the @ids that the tower takes. Returns how many of them are the text's own. */
int tokenizer_encode(const struct tokenizer *tokenizer, int ids[TEXT_LENGTH_LIMIT],
		     const char *text, struct error *err);
