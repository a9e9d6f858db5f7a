// SPDX-License-Identifier: MIT
#include "image/trellis_quantiser.h"

#include <math.h>

#define LARGEST_LEVEL ((1 << LEVEL_BITS) - 1)

/* The activity at which a design's thrift is used unchanged. */
#define USUAL_ACTIVITY 12.0f
#define LEAST_ACTIVITY 2.0f

/* A level that is not zero, and the cheapest way to code the block up to it. */
struct trellis_node {
	int place, level, previous;
	float cost;
};

void quantiser_init(struct quantiser *quantiser, const struct copy_design *design,
		    enum copy_table table, const uint8_t counts[17], const uint8_t *symbols)
{
	*quantiser = (struct quantiser){ .thrift = (float)design->thrift / 256,
					 .margin_thrift = (float)design->margin_thrift / 64,
					 .masking = (float)design->masking / 16 };
	for (int sum = 0, at = 0; sum < 2 * BLOCK_SIDE - 1; sum++) {
		for (int i = 0; i <= sum; i++) {
			int row = sum % 2 ? i : sum - i, column = sum - row;

			if (row < BLOCK_SIDE && column < BLOCK_SIDE)
				quantiser->order[at++] = row * BLOCK_SIDE + column;
		}
	}
	for (int i = 0; i < FREQUENCY_COUNT; i++) {
		float step = design->steps[table][quantiser->order[i]];

		quantiser->inverse_steps[i] = step ? 1 / step : 0;
	}
	for (int bits = 1; bits <= 16; bits++)
		for (int i = 0; i < counts[bits]; i++, symbols++)
			quantiser->code_bits[*symbols / RUN_LIMIT][*symbols % RUN_LIMIT] = bits;
}

static int count_bits(const struct quantiser *quantiser, int zeros, int level)
{
	int size = 32 - __builtin_clz(level);

	return zeros / RUN_LIMIT * quantiser->code_bits[RUN_LIMIT - 1][0] +
		quantiser->code_bits[zeros % RUN_LIMIT][size] + size;
}

float quantiser_activity(const float frequencies[FREQUENCY_COUNT])
{
	float energy = 0;

	for (int i = 1; i < FREQUENCY_COUNT; i++)
		energy += frequencies[i] * frequencies[i];
	return sqrtf(energy / FREQUENCY_COUNT) + LEAST_ACTIVITY;
}

/* Costs are relative to dropping every term. The level is the nearest, or the next towards zero. */
static struct trellis_node best_node(const struct quantiser *quantiser,
				     const struct trellis_node *nodes, int count, int place,
				     float value, float lambda)
{
	int nearest = (int)fminf(value + 0.5f, LARGEST_LEVEL);
	struct trellis_node best = { .cost = INFINITY };

	for (int level = nearest; level >= MAX(nearest - 1, 1); level--) {
		float gain = (float)level * (2 * value - (float)level);

		for (int i = lambda ? 0 : count - 1; i < count; i++) {
			int bits = count_bits(quantiser, place - nodes[i].place - 1, level);
			float cost = nodes[i].cost + lambda * (float)bits - gain;

			if (cost < best.cost)
				best = (struct trellis_node){
					.place = place, .level = level, .previous = i, .cost = cost
				};
		}
	}
	return best;
}

void quantiser_run(const struct quantiser *quantiser, int16_t levels[FREQUENCY_COUNT],
		   const float frequencies[FREQUENCY_COUNT], bool in_margin)
{
	/* The squared error that one bit is worth. It is higher where texture hides errors. */
	float lambda = fmaxf(quantiser->thrift, in_margin ? quantiser->margin_thrift : 0) *
		powf(quantiser_activity(frequencies) / USUAL_ACTIVITY, 2 * quantiser->masking);
	struct trellis_node nodes[FREQUENCY_COUNT];
	int count = 1, last = 0;

	nodes[0] = (struct trellis_node){ 0 };
	for (int place = 1; place < FREQUENCY_COUNT; place++) {
		float value = fabsf(frequencies[quantiser->order[place]]) *
			quantiser->inverse_steps[place];

		if (value < 0.5f)
			continue;
		nodes[count] = best_node(quantiser, nodes, count, place, value, lambda);
		if (nodes[count].cost <= nodes[last].cost)
			last = count;
		count++;
	}

	memset(levels, 0, sizeof(*levels) * FREQUENCY_COUNT);
	levels[0] =
		(int16_t)fmaxf(rintf(frequencies[0] * quantiser->inverse_steps[0]), -LARGEST_LEVEL);
	for (const struct trellis_node *node = &nodes[last]; node > nodes;
	     node = &nodes[node->previous]) {
		int at = quantiser->order[node->place];

		levels[at] = (int16_t)(frequencies[at] < 0 ? -node->level : node->level);
	}
}
