/* SPDX-License-Identifier: MIT */
/* Seeded values and a seeded network, for the tests of the CPU's own kernels. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model/graph/builder.h"
#include "tests/support/scratch.h"

static inline int between(int least, int most)
{
	return least + (int)(lrand48() % (most - least + 1));
}

/* Of the exact size, so that the sanitizer sees any step outside. */
static inline float *make_values(size_t count, float reach)
{
	float *values;

	require(!posix_memalign((void **)&values, 64, count * sizeof(*values)));
	for (size_t i = 0; i < count; i++)
		values[i] = reach * (float)(2 * drand48() - 1);
	return values;
}

static inline struct tensor random_tensor(struct builder *builder, size_t count, float reach)
{
	float *values;
	struct tensor tensor = builder_own(builder, count, &values);

	for (size_t i = 0; i < count; i++)
		values[i] = reach * (float)(2 * drand48() - 1);
	return tensor;
}

/* A @size of 0 makes a linear layer. */
static inline int add_filter(struct builder *builder, int x, int channels, int size, int stride)
{
	int inputs = builder_shape(builder, x).channels, depth = inputs * (size ? size * size : 1);
	struct tensor weight =
		random_tensor(builder, (size_t)channels * depth, 2 / sqrtf((float)depth));
	struct tensor bias = random_tensor(builder, channels, 1);

	weight.rank = size ? 4 : 2;
	memcpy(weight.dims, (int[]){ channels, inputs, size, size }, 4 * sizeof(int));
	if (!size)
		return builder_linear(builder, x, weight, bias);
	return builder_convolution(builder, x, weight, bias, stride, size / 2);
}

/* With channels that our kernels take, and pictures of each size that has its own method. */
static inline struct block_range make_network(struct graph *graph)
{
	static struct error problem;
	struct builder builder;
	int x, y, parts[3];

	srand48(2);
	builder_start(&builder, graph, (struct shape){ .height = 77, .width = 85, .channels = 3 },
		      &problem);
	builder_block(&builder, "stem");
	x = builder_activation(&builder, OP_RELU, add_filter(&builder, 0, 48, 7, 2));
	x = builder_pool(
		&builder, OP_MAX_POOL, x,
		(struct window){ .height = 3, .width = 3, .stride = 2, .pad_y = 1, .pad_x = 1 },
		false);
	x = add_filter(&builder, x, 16, 1, 1);
	for (int stage = 0; stage < 3; stage++) {
		builder_block(&builder, "stage%d", stage);
		y = builder_activation(&builder, OP_RELU, add_filter(&builder, x, 32, 3, 1));
		x = builder_add(&builder, add_filter(&builder, y, 16, 3, 1), x);
		x = add_filter(&builder, builder_activation(&builder, OP_RELU, x), 16, 3, 2);
	}
	builder_block(&builder, "attention");
	for (int i = 0; i < 3; i++)
		parts[i] = add_filter(&builder, x, 32, 0, 1);
	y = builder_attention(&builder, parts[0], parts[1], parts[2], 2);
	y = builder_activation(&builder, OP_GELU, add_filter(&builder, y, 48, 0, 1));
	x = builder_add(&builder, add_filter(&builder, y, 16, 0, 1), x);
	builder_block(&builder, "token");
	builder_first_token(&builder, x);
	require(!builder.status);
	return (struct block_range){ .first = 0, .end = graph->block_count };
}
