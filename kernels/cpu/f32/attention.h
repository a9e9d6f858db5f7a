/* SPDX-License-Identifier: MIT */
/*
 * Attention, a head at a time. Its keys and values are packed into panels, and a few queries
 * at a time go through the scores, the softmax and the weighted sum within the cache.
 */
#pragma once

#include "kernels/cpu/f32/packed_matmul.h"

#define QUERY_BLOCK ((size_t)24)

struct attention {
	size_t tokens, channels, depth;
	size_t padded; /* the tokens, in whole vectors */
	float *keys, *values, *scores;
};

static size_t attention_scratch_size(struct shape shape, int heads)
{
	size_t depth = round_up(shape.channels / heads, PANEL);

	return round_up(shape_positions(shape), PANEL) * (2 * depth + QUERY_BLOCK);
}

TARGET_FUNCTION void attention_pack(const struct attention *head, const float *keys,
				    const float *values)
{
	for (size_t first = 0; first < head->tokens; first += PANEL) {
		size_t count = min_size(PANEL, head->tokens - first);
		float *panel = head->keys + first * head->depth;

		if (count < PANEL)
			memset(panel, 0, PANEL * head->depth * sizeof(*panel));
		transpose(panel, PANEL, keys + first * head->channels, head->channels, 1, count,
			  head->depth);
	}
	for (size_t token = 0; token < head->tokens; token++)
		for (size_t c = 0; c < head->depth; c += LANES)
			store(head->values + (c / PANEL * head->tokens + token) * PANEL + c % PANEL,
			      load(values + token * head->channels + c));
}

/* The softmax of one query's scores, but for the division by the total, which it returns. */
TARGET_FUNCTION float attention_softmax(const struct attention *head, float *scores)
{
	vector largest = broadcast(-INFINITY), totals = broadcast(0);
	float gain = 1 / sqrtf((float)head->depth), top;

	for (size_t i = head->tokens; i < head->padded; i++)
		scores[i] = -INFINITY;
	for (size_t i = 0; i < head->padded; i += LANES)
		largest = at_least(largest, load(scores + i));
	top = largest_lane(largest);
	for (size_t i = 0; i < head->padded; i += LANES) {
		vector weights = exponential((load(scores + i) - top) * gain);

		store(scores + i, weights);
		totals += weights;
	}
	return lane_total(totals);
}

TARGET_FUNCTION void attention_run_block(const struct attention *head, float *out,
					 const float *queries, size_t count)
{
	struct panel_product scores = { .out = head->scores,
					.out_stride = head->padded,
					.in = queries,
					.in_stride = head->channels,
					.rows = count,
					.depth = head->depth };
	struct panel_product sums = { .out = out,
				      .out_stride = head->channels,
				      .in = head->scores,
				      .in_stride = head->padded,
				      .rows = count,
				      .depth = head->tokens };
	float gains[QUERY_BLOCK];

	panels_multiply(scores, head->keys, head->padded);
	for (size_t i = 0; i < count; i++)
		gains[i] = 1 / attention_softmax(head, head->scores + i * head->padded);
	panels_multiply(sums, head->values, head->depth);
	for (size_t i = 0; i < count; i++, out += head->channels)
		for (size_t c = 0; c < head->depth; c += LANES)
			store(out + c, load(out + c) * gains[i]);
}

TARGET_FUNCTION void attention_run(float *out, const float *queries, const float *keys,
				   const float *values, struct shape shape, int heads, int wanted,
				   float *scratch)
{
	struct attention head = { .tokens = shape_positions(shape),
				  .channels = shape.channels,
				  .depth = shape.channels / heads };
	size_t packed = round_up(head.tokens, PANEL) * round_up(head.depth, PANEL);

	head.padded = round_up(head.tokens, LANES);
	head.keys = scratch;
	head.values = scratch + packed;
	head.scores = scratch + 2 * packed;
	for (size_t c = 0; c < head.channels; c += head.depth) {
		attention_pack(&head, keys + c, values + c);
		for (size_t first = 0; first < (size_t)wanted; first += QUERY_BLOCK) {
			size_t at = first * head.channels + c;

			attention_run_block(&head, out + at, queries + at,
					    min_size(QUERY_BLOCK, wanted - first));
		}
	}
}
