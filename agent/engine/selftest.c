// SPDX-License-Identifier: MIT
#include "engine/selftest.h"

#include <math.h>
#include <stdlib.h>

#include "model/graph/builder.h"

struct generator {
	struct builder builder;
	unsigned short random[3];
};

static void fill(float *values, size_t count, double low, double high, unsigned short random[3])
{
	for (size_t i = 0; values && i < count; i++)
		values[i] = (float)(low + (high - low) * erand48(random));
}

static int between(struct generator *generator, int least, int most)
{
	return least + (int)(nrand48(generator->random) % (most - least + 1));
}

static struct tensor make_tensor(struct generator *generator, size_t count, double low, double high)
{
	float *values;
	struct tensor tensor = builder_own(&generator->builder, count, &values);

	fill(values, count, low, high, generator->random);
	return tensor;
}

static int channels_of(const struct generator *generator, int x)
{
	return builder_shape(&generator->builder, x).channels;
}

/* A @size of 0 makes a linear layer. */
static int add_filter(struct generator *generator, int x, int channels, int size, int stride,
		      int groups)
{
	int inputs = channels_of(generator, x) / groups, length = inputs * (size ? size * size : 1);
	struct tensor weight = make_tensor(generator, (size_t)channels * length, -2 / sqrt(length),
					   2 / sqrt(length));
	struct tensor bias = make_tensor(generator, channels, -1, 1);

	weight.rank = size ? 4 : 2;
	weight.dims[0] = channels;
	weight.dims[1] = inputs;
	weight.dims[2] = size;
	weight.dims[3] = size;
	if (!size)
		return builder_linear(&generator->builder, x, weight, bias);
	return builder_convolution(&generator->builder, x, weight, bias, stride, size / 2);
}

static int add_norm(struct generator *generator, enum operator_kind op, int x)
{
	struct tensor parameters[NODE_PARAMETERS] = { 0 };
	int count = op == OP_BATCH_NORM ? 4 : op == OP_LAYER_NORM ? 2 : 1;

	for (int i = 0; i < count; i++)
		parameters[i] = make_tensor(generator, channels_of(generator, x), 0.25, 1.5);
	return builder_by_channel(&generator->builder, op, x, parameters, 1e-5f);
}

static int add_convolutions(struct generator *generator)
{
	struct builder *builder = &generator->builder;
	int groups = between(generator, 2, 4), width = groups * between(generator, 3, 20), x, y;

	builder_block(builder, "stem");
	x = add_norm(generator, OP_BATCH_NORM, add_filter(generator, 0, width, 7, 2, 1));
	x = builder_activation(builder, OP_RELU, x);
	x = builder_pool(
		builder, OP_MAX_POOL, x,
		(struct window){ .height = 3, .width = 3, .stride = 2, .pad_y = 1, .pad_x = 1 },
		false);

	builder_block(builder, "residual");
	y = builder_activation(builder, OP_RELU, add_filter(generator, x, width, 3, 1, groups));
	y = add_norm(generator, OP_BATCH_NORM, add_filter(generator, y, width, 3, 1, 1));
	x = builder_activation(builder, OP_RELU, builder_add(builder, y, x));

	/* The residual is the filter's own input here, so the sum cannot be done in place. */
	builder_block(builder, "unfused");
	x = builder_add(builder, add_filter(generator, x, width, 3, 1, 1), x);
	x = builder_activation(builder, OP_RELU, add_norm(generator, OP_BATCH_NORM, x));
	x = builder_activation(builder, OP_GELU, add_norm(generator, OP_SCALE, x));

	builder_block(builder, "shrink");
	y = builder_pool(builder, OP_AVERAGE_POOL, x,
			 (struct window){ .height = 2, .width = 2, .stride = 2 }, true);
	return builder_add(builder, add_filter(generator, x, width, 1, 2, 1), y);
}

static void add_transformer(struct generator *generator, int x)
{
	struct builder *builder = &generator->builder;
	int heads = between(generator, 1, 3), width = heads * between(generator, 5, 24), parts[3],
	    y;
	struct tensor token = make_tensor(generator, width, -1, 1);

	builder_block(builder, "embed");
	x = add_filter(generator, x, width, 1, 1, 1);
	x = builder_embed(
		builder, x, token,
		make_tensor(generator, shape_size(builder_shape(builder, x)) + width, -1, 1));

	builder_block(builder, "attention");
	y = add_norm(generator, OP_LAYER_NORM, x);
	for (int i = 0; i < 3; i++)
		parts[i] = add_filter(generator, y, width, 0, 1, 1);
	y = builder_attention(builder, parts[0], parts[1], parts[2], heads);
	x = builder_add(builder,
			add_norm(generator, OP_SCALE, add_filter(generator, y, width, 0, 1, 1)), x);

	builder_block(builder, "perceptron");
	y = builder_activation(builder, OP_GELU, add_filter(generator, x, 3 * width, 0, 1, 1));
	x = builder_add(builder, add_filter(generator, y, width, 0, 1, 1), x);

	builder_block(builder, "pool");
	y = builder_global_pool(builder, x);
	builder_add(builder, builder_first_token(builder, x), y);
}

int selftest_graph(struct graph *graph, uint16_t seed, struct error *err)
{
	struct generator generator = { .random = { 1, seed, seed } };
	struct shape input = { .channels = 3 };

	input.height = between(&generator, 17, 60);
	input.width = between(&generator, 17, 60);
	builder_start(&generator.builder, graph, input, err);
	add_transformer(&generator, add_convolutions(&generator));
	return generator.builder.status;
}

static int run_once(enum engine_kind kind, const struct graph *graph, struct block_range range,
		    float *out, const float *in, struct error *err)
{
	struct runner *runner = NULL;
	struct engine *engine;
	int ret;

	ret = engine_create(&engine, kind, graph, range, err);
	if (!ret)
		ret = runner_create(&runner, engine, err);
	if (!ret)
		ret = runner_run(runner, out, in, 1, err);
	runner_destroy(runner);
	engine_destroy(engine);
	return ret;
}

int engine_compare(enum engine_kind kind, const struct graph *graph, struct block_range range,
		   struct error *err)
{
	size_t in_count = shape_size(graph_input_shape(graph, range)),
	       count = shape_size(graph_output_shape(graph, range));
	float *in = calloc(in_count + 2 * count, sizeof(*in)), *expected, *got;
	double error = 0, length = 0;
	int ret;

	if (!in)
		return error_memory(err);
	expected = in + in_count;
	got = expected + count;
	fill(in, in_count, -2, 2, (unsigned short[]){ 1, 2, 3 });
	ret = run_once(ENGINE_REFERENCE, graph, range, expected, in, err);
	if (!ret)
		ret = run_once(kind, graph, range, got, in, err);
	for (size_t i = 0; i < count; i++) {
		error += pow(got[i] - expected[i], 2);
		length += pow(expected[i], 2);
	}
	free(in);
	if (ret || sqrt(error) <= ENGINE_TOLERANCE * sqrt(length))
		return ret;
	return error_set(
		err, -EDOM, "%s differs from the reference kernels by %.2g in the block '%s'",
		engine_describe(kind), sqrt(error / length), graph->blocks[range.end - 1].name);
}

int engine_selftest(enum engine_kind kind, struct error *err)
{
	struct graph graph;
	int ret = selftest_graph(&graph, 0, err);

	for (int i = 0; !ret && i < graph.block_count; i++)
		ret = engine_compare(kind, &graph, (struct block_range){ .first = i, .end = i + 1 },
				     err);
	graph_release(&graph);
	return ret;
}
