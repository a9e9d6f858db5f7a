// SPDX-License-Identifier: MIT
#include "kernels/reference/attention_pool.h"

#include <math.h>

#include "kernels/reference/layers.h"

/* The tokens that one position of the output attends to, and the channels of one head. */
struct span {
	size_t top, left, columns, count;
	size_t channel, depth;
};

static size_t span_count(struct attention_pool pool)
{
	return (1 + (size_t)pool.side * pool.side) * pool.heads;
}

/* Spans go by position and then by head, as the output does. */
static struct span span_at(struct attention_pool pool, size_t index)
{
	size_t position = index / pool.heads, depth = pool.grid.channels / pool.heads;
	size_t side = position ? pool.side : 1, region = position ? position - 1 : 0;
	size_t row = region / side, column = region % side;
	struct span span = { .top = row * pool.grid.height / side,
			     .left = column * pool.grid.width / side,
			     .channel = index % pool.heads * depth,
			     .depth = depth };

	span.columns = (column + 1) * pool.grid.width / side - span.left;
	span.count = ((row + 1) * pool.grid.height / side - span.top) * span.columns;
	return span;
}

/* Where the head's channels of the span's token @i start, among the keys or the values. */
static size_t token_offset(struct shape grid, struct span span, size_t i)
{
	size_t token = (span.top + i / span.columns) * grid.width + span.left + i % span.columns;

	return token * grid.channels + span.channel;
}

static double dot(const float *a, const float *b, size_t count)
{
	double sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += (double)a[i] * b[i];
	return sum;
}

static void add_scaled(float *out, const float *in, double gain, size_t count)
{
	for (size_t i = 0; i < count; i++)
		out[i] += (float)(gain * in[i]);
}

/* Leaves the weight of each of the span's tokens in the scratch. */
static void weigh(const struct pool_operands *operands, struct span span)
{
	for (size_t i = 0; i < span.count; i++) {
		const float *key = operands->keys + token_offset(operands->pool.grid, span, i);

		operands->scratch[i] =
			(float)(dot(operands->query + span.channel, key, span.depth) /
				sqrt((double)span.depth));
	}
	reference_softmax(operands->scratch, span.count);
}

void reference_attention_pool(const struct pool_operands *operands, float *out)
{
	struct attention_pool pool = operands->pool;

	for (size_t index = 0; index < span_count(pool); index++) {
		struct span span = span_at(pool, index);

		weigh(operands, span);
		for (size_t c = 0; c < span.depth; c++)
			out[c] = 0;
		for (size_t i = 0; i < span.count; i++)
			add_scaled(out, operands->values + token_offset(pool.grid, span, i),
				   operands->scratch[i], span.depth);
		out += span.depth;
	}
}

void reference_attention_pool_backward(const struct pool_operands *operands, float *key_gradients,
				       float *value_gradients, const float *gradient)
{
	struct attention_pool pool = operands->pool;
	const float *weights = operands->scratch, *values = operands->values;

	for (size_t index = 0; index < span_count(pool); index++) {
		struct span span = span_at(pool, index);
		double mean = 0, gain = 1 / sqrt((double)span.depth);

		weigh(operands, span);
		for (size_t i = 0; i < span.count; i++)
			mean += weights[i] *
				dot(gradient, values + token_offset(pool.grid, span, i),
				    span.depth);
		for (size_t i = 0; i < span.count; i++) {
			size_t at = token_offset(pool.grid, span, i);
			double score = weights[i] * (dot(gradient, values + at, span.depth) - mean);

			if (key_gradients)
				add_scaled(key_gradients + at, operands->query + span.channel,
					   gain * score, span.depth);
			if (value_gradients)
				add_scaled(value_gradients + at, gradient, weights[i], span.depth);
		}
		gradient += span.depth;
	}
}
