// SPDX-License-Identifier: MIT
#include "kernels/cpu/attend.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "kernels/cpu/backward.h"
#include "kernels/cpu/vector.h"
#include "kernels/cpu/f32.h"

#define QUERY_BLOCK ((size_t)102)

/* One head, and a block of its queries. */
struct head {
	const struct f32_kernels *f32;
	size_t tokens, channels, depth, queries;
	size_t padded; /* the tokens, in whole vectors */
	float gain;
	float *keys, *values; /* transposed */
	float *weights, *score_gradients; /* [query][token] */
};

size_t cpu_attend_scratch_size(struct shape shape, int heads)
{
	return roundup(shape_positions(shape), F32_CHANNELS) * 2 *
		(shape.channels / heads + QUERY_BLOCK);
}

static struct head head_start(const struct attention_inputs *attention)
{
	struct head head = { .f32 = attention->f32,
			     .tokens = shape_positions(attention->shape),
			     .channels = attention->shape.channels,
			     .depth = attention->shape.channels / attention->heads };

	head.padded = roundup(head.tokens, F32_CHANNELS);
	head.gain = 1 / sqrtf((float)head.depth);
	head.keys = attention->scratch;
	head.values = head.keys + head.depth * head.padded;
	head.weights = head.values + head.depth * head.padded;
	head.score_gradients = head.weights + QUERY_BLOCK * head.padded;
	memset(head.keys, 0, 2 * head.depth * head.padded * sizeof(float));
	return head;
}

/* The dot product of each query's row in @rows with each of the @tokens. */
static void head_compare(const struct head *head, float *out, const float *rows,
			 const float *tokens)
{
	const struct multiplication product = {
		.out = out,
		.left = rows,
		.right = tokens,
		.rows = head->queries,
		.depth = head->depth,
		.columns = head->padded,
		.out_stride = head->padded,
		.left_stride = head->channels,
		.right_stride = head->padded,
	};

	cpu_multiply(head->f32, &product);
}

/* Add to each query's row of @out a mix of the tokens' @rows, or with @transposed the reverse. */
static void head_mix(const struct head *head, float *out, const float *weights, const float *rows,
		     bool transposed)
{
	const struct multiplication product = {
		.out = out,
		.left = weights,
		.right = rows,
		.rows = transposed ? head->tokens : head->queries,
		.depth = transposed ? head->queries : head->tokens,
		.columns = head->depth,
		.out_stride = head->channels,
		.left_stride = head->padded,
		.right_stride = head->channels,
		.transposed = transposed,
		.accumulates = true,
	};

	cpu_multiply(head->f32, &product);
}

static void head_transpose(const struct head *head, float *out, const float *in, float gain)
{
	cpu_transpose(out, head->padded, in, head->channels, head->tokens, head->depth, gain);
}

static void head_weigh(const struct head *head, const float *queries)
{
	head_compare(head, head->weights, queries, head->keys);
	for (size_t i = 0; i < head->queries; i++)
		cpu_softmax(head->weights + i * head->padded, head->tokens);
	cpu_flush_tiny(head->weights, head->queries * head->padded);
}

void cpu_attend(const struct attention_inputs *attention, float *out)
{
	const float *const *in = attention->in;
	struct head head = head_start(attention);

	memset(out, 0, shape_size(attention->shape) * sizeof(*out));
	for (size_t c = 0; c < head.channels; c += head.depth) {
		head_transpose(&head, head.keys, in[ATTEND_KEYS] + c, head.gain);
		for (size_t first = 0; first < head.tokens; first += QUERY_BLOCK) {
			size_t at = first * head.channels + c;

			head.queries = MIN(QUERY_BLOCK, head.tokens - first);
			head_weigh(&head, in[ATTEND_QUERIES] + at);
			head_mix(&head, out + at, head.weights, in[ATTEND_VALUES] + c, false);
		}
	}
}

void cpu_attend_backward(const struct attention_inputs *attention,
			 float *const in_gradients[ATTEND_INPUTS], const float *gradient)
{
	const float *const *in = attention->in;
	struct head head = head_start(attention);

	for (size_t c = 0; c < head.channels; c += head.depth) {
		head_transpose(&head, head.keys, in[ATTEND_KEYS] + c, head.gain);
		head_transpose(&head, head.values, in[ATTEND_VALUES] + c, 1);
		for (size_t first = 0; first < head.tokens; first += QUERY_BLOCK) {
			size_t at = first * head.channels + c;

			head.queries = MIN(QUERY_BLOCK, head.tokens - first);
			head_weigh(&head, in[ATTEND_QUERIES] + at);
			head_compare(&head, head.score_gradients, gradient + at, head.values);
			for (size_t i = 0; i < head.queries * head.padded; i += head.padded)
				cpu_softmax_backward(head.score_gradients + i, head.weights + i,
						     head.tokens, head.gain);
			if (in_gradients[ATTEND_QUERIES])
				head_mix(&head, in_gradients[ATTEND_QUERIES] + at,
					 head.score_gradients, in[ATTEND_KEYS] + c, false);
			if (in_gradients[ATTEND_KEYS])
				head_mix(&head, in_gradients[ATTEND_KEYS] + c, head.score_gradients,
					 in[ATTEND_QUERIES] + at, true);
			if (in_gradients[ATTEND_VALUES])
				head_mix(&head, in_gradients[ATTEND_VALUES] + c, head.weights,
					 gradient + at, true);
		}
	}
}
