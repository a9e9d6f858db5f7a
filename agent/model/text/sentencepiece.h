/* SPDX-License-Identifier: MIT */
/* The SentencePiece library, which is C++, for C. Any threads may share a loaded model. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct piece_model;

struct piece_ids {
	int count; /* every id is below this */
	int end, padding; /* negative if there is none */
};

/* NULL if @data is not a sound model. */
struct piece_model *piece_model_load(const char *data, size_t size, struct piece_ids *ids);
void piece_model_free(struct piece_model *model);

/* Put up to @room of the ids of @text in @ids. Returns how many it has in all, or -1. */
int piece_model_encode(const struct piece_model *model, const char *text, int *ids, int room);

#ifdef __cplusplus
}
#endif
