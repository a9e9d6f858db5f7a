// SPDX-License-Identifier: MIT
#include "image/trellis_quantiser.h"

#include <math.h>

#define LARGEST_LEVEL ((1 << LEVEL_BITS) - 1)

/* At which thrift is as designed. */
#define USUAL_ACTIVITY 12.0f
#define LEAST_ACTIVITY 2.0f

/* A level that is not zero, and the cheapest way to code the block up to it. */
struct stop {
	int place, level, previous;
	float cost;
};

void quantiser_zigzag(uint8_t order[FREQUENCY_COUNT])
{
	for (int sum = 0; sum < 2 * BLOCK_SIDE - 1; sum++) {
		for (int i = 0; i <= sum; i++) {
			int row = sum % 2 ? i : sum - i, column = sum - row;

			if (row < BLOCK_SIDE && column < BLOCK_SIDE)
				*order++ = row * BLOCK_SIDE + column;
		}
	}
}

void quantiser_init(struct quantiser *quantiser, const struct copy_design *design,
		    enum copy_table table, const uint8_t counts[17], const uint8_t *symbols)
{
	*quantiser = (struct quantiser){ .thrift = (float)design->thrift / 256,
					 .margin_thrift = (float)design->margin_thrift / 64,
					 .masking = (float)design->masking / 16 };
	quantiser_zigzag(quantiser->order);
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

/* An error is hidden by the texture around it, from a network as from an eye. */
static float price_of_bit(const struct quantiser *quantiser, const float *frequencies,
			  bool in_margin)
{
	return fmaxf(quantiser->thrift, in_margin ? quantiser->margin_thrift : 0) *
		powf(quantiser_activity(frequencies) / USUAL_ACTIVITY, 2 * quantiser->masking);
}

/* Costs count from that of dropping all. The level is the nearest, or the next towards zero. */
static struct stop find_stop(const struct quantiser *quantiser, const struct stop *stops, int count,
			     int place, float value, float price)
{
	int nearest = (int)fminf(value + 0.5f, LARGEST_LEVEL);
	struct stop best = { .cost = INFINITY };

	for (int level = nearest; level >= MAX(nearest - 1, 1); level--) {
		float gain = (float)level * (2 * value - (float)level);

		for (int i = price ? 0 : count - 1; i < count; i++) {
			int bits = count_bits(quantiser, place - stops[i].place - 1, level);
			float cost = stops[i].cost + price * (float)bits - gain;

			if (cost < best.cost)
				best = (struct stop){
					.place = place, .level = level, .previous = i, .cost = cost
				};
		}
	}
	return best;
}

void quantiser_run(const struct quantiser *quantiser, int16_t levels[FREQUENCY_COUNT],
		   const float frequencies[FREQUENCY_COUNT], bool in_margin)
{
	float price = price_of_bit(quantiser, frequencies, in_margin);
	struct stop stops[FREQUENCY_COUNT];
	int count = 1, last = 0;

	stops[0] = (struct stop){ 0 };
	for (int place = 1; place < FREQUENCY_COUNT; place++) {
		float value = fabsf(frequencies[quantiser->order[place]]) *
			quantiser->inverse_steps[place];

		if (value < 0.5f)
			continue;
		stops[count] = find_stop(quantiser, stops, count, place, value, price);
		if (stops[count].cost <= stops[last].cost)
			last = count;
		count++;
	}

	memset(levels, 0, sizeof(*levels) * FREQUENCY_COUNT);
	levels[0] =
		(int16_t)fmaxf(rintf(frequencies[0] * quantiser->inverse_steps[0]), -LARGEST_LEVEL);
	for (const struct stop *stop = &stops[last]; stop > stops; stop = &stops[stop->previous]) {
		int at = quantiser->order[stop->place];

		levels[at] = (int16_t)(frequencies[at] < 0 ? -stop->level : stop->level);
	}
}
