// SPDX-License-Identifier: MIT
#include "model/text/tower.h"

#include <stdlib.h>

/*
 * The features come from the last token. Attention has no mask and so ignores the order of its
 * rows, which lets that token go first, where an engine can leave out the work for all the others.
 */
int text_tower_embed(const struct text_tower *tower, float *input, const int *ids,
		     struct error *err)
{
	size_t length = text_tower_length(tower), width = tower->positions.dims[1];
	float *positions, *token = NULL;
	int ret = tensor_load(&tower->positions, &positions, err);

	for (size_t i = 0; !ret && i < length; i++) {
		float *out = input + (i + 1) % length * width;

		if (!i || ids[i] != ids[i - 1]) {
			struct tensor row = tensor_rows(&tower->tokens, ids[i], 1);

			free(token);
			ret = tensor_load(&row, &token, err);
		}
		for (size_t c = 0; !ret && c < width; c++)
			out[c] = token[c] + positions[i * width + c];
	}
	free(token);
	free(positions);
	return ret;
}
