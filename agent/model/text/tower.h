/* SPDX-License-Identifier: MIT */
/* The half of an image-text model that reads text. Any threads may share one. */
#pragma once

#include "model/graph/graph.h"

#define TEXT_LENGTH_LIMIT 512 /* tokens */

struct text_tower {
	struct graph graph; /* from what text_tower_embed() gives, to the text's features */
	struct tensor tokens, positions; /* a row for each */

	/* The logit for a photo and a text is their cosine times the scale, plus the bias. */
	float logit_scale, logit_bias;
};

/* How many tokens it takes, padding included. */
static inline size_t text_tower_length(const struct text_tower *tower)
{
	return tower->positions.dims[0];
}

/* Fill the graph's @input from that many @ids. Of the table of tokens, only their rows are read. */
int text_tower_embed(const struct text_tower *tower, float *input, const int *ids,
		     struct error *err);
