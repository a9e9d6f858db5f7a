// SPDX-License-Identifier: MIT
/* Every operator but the filters, one example at a time. */
#include <string.h>

#include "engine/backward/fused_layer.h"
#include "kernels/cpu/attend.h"
#include "kernels/cpu/backward.h"
#include "kernels/cpu/vector.h"
#include "kernels/cpu/windows.h"
#include "kernels/reference/attention_pool.h"
#include "kernels/reference/layers.h"

#define WEIGHT_PARTIALS ((size_t)16)
#define VALUE_COST 32 /* operations that take as long as one value does to read and write */

/* One example's part of a call. Going backward, a layer adds to each gradient. */
struct example {
	const struct fused_layer *fused;
	struct shape shape;
	size_t size; /* of the output */
	const float *in[NODE_INPUTS];
	float *out, *scratch;
	float *gradient, *in_gradients[NODE_INPUTS], *weight_gradients;
};

static void norm_gains(const struct fused_layer *fused, float *gains)
{
	for (int c = 0; c < fused->shape.channels; c++)
		gains[c] = fused->weights[c] * fused->inverse_deviation[c];
}

static bool has_bias(const struct fused_layer *fused)
{
	return fused->node->parameters[PARAMETER_BIAS].count;
}

static void norm_forward(const struct example *x)
{
	const struct fused_layer *fused = x->fused;
	size_t channels = x->shape.channels;
	float *gains = x->scratch, *shifts = gains + channels;

	norm_gains(fused, gains);
	for (size_t c = 0; c < channels; c++)
		shifts[c] = (has_bias(fused) ? fused->weights[channels + c] : 0) -
			fused->mean[c] * gains[c];
	for (size_t row = 0; row < x->size; row += channels)
		memcpy(x->out + row, shifts, channels * sizeof(*shifts));
	cpu_add_gated(x->out, x->in[0], gains, x->shape);
}

static void norm_backward(const struct example *x)
{
	const struct fused_layer *fused = x->fused;
	size_t channels = x->shape.channels;
	float *products = x->scratch, *sums = products + channels;

	memset(x->scratch, 0, 2 * channels * sizeof(*x->scratch));
	cpu_add_products(products, x->gradient, x->in[0], x->shape);
	cpu_add_positions(sums, x->gradient, x->shape);
	for (size_t c = 0; c < channels; c++)
		x->weight_gradients[c] +=
			(products[c] - fused->mean[c] * sums[c]) * fused->inverse_deviation[c];
	if (has_bias(fused))
		cpu_add_scaled(x->weight_gradients + channels, sums, 1, channels);
	if (!x->in_gradients[0])
		return;
	norm_gains(fused, x->scratch);
	cpu_add_gated(x->in_gradients[0], x->gradient, x->scratch, x->shape);
}

static void layer_norm_forward(const struct example *x)
{
	const float *weights = x->fused->weights;

	cpu_layer_norm(x->out, x->in[0], x->shape, weights, weights + x->shape.channels,
		       x->fused->node->epsilon);
}

static void layer_norm_backward(const struct example *x)
{
	cpu_layer_norm_backward(x->in_gradients[0], x->weight_gradients, x->gradient, x->in[0],
				x->shape, x->fused->weights, x->fused->node->epsilon);
	cpu_add_positions(x->weight_gradients + x->shape.channels, x->gradient, x->shape);
}

static void identity_backward(const struct example *x)
{
	for (int i = 0; i < NODE_INPUTS; i++)
		if (x->in_gradients[i])
			cpu_add_scaled(x->in_gradients[i], x->gradient, 1, x->size);
}

static void relu_forward(const struct example *x)
{
	reference_relu(x->out, x->in[0], x->size);
}

static void relu_backward(const struct example *x)
{
	cpu_relu_backward(x->gradient, x->out, x->size);
	identity_backward(x);
}

static void gelu_forward(const struct example *x)
{
	cpu_gelu(x->out, x->in[0], x->size);
}

static void gelu_backward(const struct example *x)
{
	cpu_gelu_backward(x->in_gradients[0], x->gradient, x->in[0], x->size);
}

static void curve_forward(const struct example *x)
{
	cpu_curve(x->out, x->in[0], x->size, x->fused->node->curve);
}

static void curve_backward(const struct example *x)
{
	cpu_curve_backward(x->in_gradients[0], x->gradient, x->in[0], x->size,
			   x->fused->node->curve);
}

static void add_forward(const struct example *x)
{
	reference_add(x->out, x->in[0], x->in[1], x->size);
}

static struct windows pool_of(const struct example *x)
{
	return (struct windows){ .in = x->fused->in_shape,
				 .out = x->shape,
				 .window = x->fused->node->window,
				 .channels = x->shape.channels };
}

static void pool_forward(const struct example *x)
{
	struct windows pool = pool_of(x);

	if (x->fused->node->op == OP_MAX_POOL)
		cpu_max_pool(&pool, x->out, x->in[0]);
	else
		cpu_average_pool(&pool, x->out, x->in[0]);
}

static void pool_backward(const struct example *x)
{
	struct windows pool = pool_of(x);

	if (x->fused->node->op == OP_MAX_POOL)
		cpu_max_pool_backward(&pool, x->in_gradients[0], x->gradient, x->in[0], x->scratch);
	else
		cpu_average_pool_backward(&pool, x->in_gradients[0], x->gradient);
}

static void embed_forward(const struct example *x)
{
	size_t token = x->fused->node->parameters[PARAMETER_WEIGHT].count;
	const float *weights = x->fused->weights;

	reference_embed(x->out, x->shape, x->in[0], token ? weights : NULL, weights + token);
}

static void embed_backward(const struct example *x)
{
	size_t token = x->fused->node->parameters[PARAMETER_WEIGHT].count;

	cpu_add_scaled(x->weight_gradients, x->gradient, 1, token);
	cpu_add_scaled(x->weight_gradients + token, x->gradient, 1, x->size);
	if (x->in_gradients[0])
		cpu_add_scaled(x->in_gradients[0], x->gradient + token, 1, x->size - token);
}

static struct attention_inputs attention_of(const struct example *x)
{
	return (struct attention_inputs){ .f32 = x->fused->f32,
					  .shape = x->shape,
					  .heads = x->fused->node->groups,
					  .in = x->in,
					  .scratch = x->scratch };
}

static void attention_forward(const struct example *x)
{
	struct attention_inputs attention = attention_of(x);

	cpu_attend(&attention, x->out);
}

static void attention_backward(const struct example *x)
{
	struct attention_inputs attention = attention_of(x);

	cpu_attend_backward(&attention, x->in_gradients, x->gradient);
}

static struct pool_operands attention_pool_of(const struct example *x)
{
	return (struct pool_operands){ .pool = x->fused->node->pool,
				       .query = x->fused->node->parameters[PARAMETER_QUERY].values,
				       .keys = x->in[0],
				       .values = x->in[1],
				       .scratch = x->scratch };
}

static void attention_pool_forward(const struct example *x)
{
	struct pool_operands operands = attention_pool_of(x);

	reference_attention_pool(&operands, x->out);
}

static void attention_pool_backward(const struct example *x)
{
	struct pool_operands operands = attention_pool_of(x);

	reference_attention_pool_backward(&operands, x->in_gradients[0], x->in_gradients[1],
					  x->gradient);
}

static void first_token_forward(const struct example *x)
{
	memcpy(x->out, x->in[0], x->size * sizeof(*x->out));
}

static void gate_forward(const struct example *x)
{
	cpu_scale(x->out, x->in[0], x->shape, x->in[1]);
}

static void gate_backward(const struct example *x)
{
	if (x->in_gradients[0])
		cpu_add_gated(x->in_gradients[0], x->gradient, x->in[1], x->shape);
	if (x->in_gradients[1])
		cpu_add_products(x->in_gradients[1], x->gradient, x->in[0], x->shape);
}

static void concatenate_forward(const struct example *x)
{
	reference_concatenate(x->out, x->shape, x->in[0], x->fused->in_shape.channels, x->in[1]);
}

static void concatenate_backward(const struct example *x)
{
	size_t first = x->fused->in_shape.channels, widths[] = { first, x->shape.channels - first };

	for (size_t i = 0; i < ARRAY_SIZE(widths); i++)
		for (size_t at = 0; x->in_gradients[i] && at < shape_positions(x->shape); at++)
			cpu_add_scaled(x->in_gradients[i] + at * widths[i],
				       x->gradient + at * x->shape.channels + i * first, 1,
				       widths[i]);
}

static void slice_forward(const struct example *x)
{
	reference_slice(x->out, x->shape, x->in[0], x->fused->in_shape.channels,
			x->fused->node->first_channel);
}

static void slice_backward(const struct example *x)
{
	float *out = x->in_gradients[0] + x->fused->node->first_channel;

	for (size_t at = 0; at < shape_positions(x->shape); at++)
		cpu_add_scaled(out + at * x->fused->in_shape.channels,
			       x->gradient + at * x->shape.channels, 1, x->shape.channels);
}

static void shuffle_forward(const struct example *x)
{
	reference_shuffle(x->out, x->in[0], x->shape, x->fused->node->groups);
}

static void shuffle_backward(const struct example *x)
{
	int channels = x->shape.channels;

	for (size_t row = 0; row < x->size; row += channels) {
		reference_shuffle(x->scratch, x->gradient + row,
				  (struct shape){ .height = 1, .width = 1, .channels = channels },
				  channels / x->fused->node->groups);
		cpu_add_scaled(x->in_gradients[0] + row, x->scratch, 1, channels);
	}
}

static const struct layer {
	void (*forward)(const struct example *x);
	void (*backward)(const struct example *x);
	enum {
		READS_NOTHING,
		READS_INPUTS,
		READS_OUTPUT
	} reads; /* going backward */
} layers[OP_COUNT] = {
	[OP_BATCH_NORM] = { .forward = norm_forward,
			    .backward = norm_backward,
			    .reads = READS_INPUTS },
	[OP_LAYER_NORM] = { .forward = layer_norm_forward,
			    .backward = layer_norm_backward,
			    .reads = READS_INPUTS },
	[OP_SCALE] = { .forward = norm_forward, .backward = norm_backward, .reads = READS_INPUTS },
	[OP_RELU] = { .forward = relu_forward, .backward = relu_backward, .reads = READS_OUTPUT },
	[OP_GELU] = { .forward = gelu_forward, .backward = gelu_backward, .reads = READS_INPUTS },
	[OP_ADD] = { .forward = add_forward, .backward = identity_backward },
	[OP_MAX_POOL] = { .forward = pool_forward,
			  .backward = pool_backward,
			  .reads = READS_INPUTS },
	[OP_AVERAGE_POOL] = { .forward = pool_forward, .backward = pool_backward },
	[OP_EMBED] = { .forward = embed_forward, .backward = embed_backward },
	[OP_ATTENTION] = { .forward = attention_forward,
			   .backward = attention_backward,
			   .reads = READS_INPUTS },
	[OP_ATTENTION_POOL] = { .forward = attention_pool_forward,
				.backward = attention_pool_backward,
				.reads = READS_INPUTS },
	[OP_FIRST_TOKEN] = { .forward = first_token_forward, .backward = identity_backward },
	[OP_CURVE] = { .forward = curve_forward,
		       .backward = curve_backward,
		       .reads = READS_INPUTS },
	[OP_GATE] = { .forward = gate_forward, .backward = gate_backward, .reads = READS_INPUTS },
	[OP_CONCATENATE] = { .forward = concatenate_forward, .backward = concatenate_backward },
	[OP_SLICE] = { .forward = slice_forward, .backward = slice_backward },
	[OP_SHUFFLE] = { .forward = shuffle_forward, .backward = shuffle_backward },
};

bool layer_exists(enum operator_kind op)
{
	return layers[op].backward;
}

static void describe(struct fused_layer *fused)
{
	const struct layer *layer = &layers[fused->node->op];
	size_t values = MAX(shape_size(fused->in_shape), shape_size(fused->shape));

	for (int i = 0; i < fused->input_count; i++)
		fused->reads[i] = layer->reads == READS_INPUTS;
	fused->reads_output = layer->reads == READS_OUTPUT;
	fused->cost = VALUE_COST * (double)values;
	if (fused->node->op == OP_ATTENTION)
		fused->cost += 4.0 * (double)(shape_positions(fused->shape) * values);
}

static size_t scratch_size(const struct fused_layer *fused)
{
	if (fused->node->op == OP_ATTENTION)
		return cpu_attend_scratch_size(fused->shape, fused->node->groups);
	if (fused->node->op == OP_ATTENTION_POOL)
		return shape_positions(fused->in_shape);
	return 2 * (size_t)fused->shape.channels;
}

static struct fused_memory needs(const struct fused_layer *fused, size_t batch)
{
	return (struct fused_memory){
		.shared = MIN(batch, WEIGHT_PARTIALS) * fused_aligned(fused->weight_count),
		.own = scratch_size(fused),
	};
}

static size_t input_size(const struct fused_layer *fused, int input)
{
	if (input && fused->node->op == OP_GATE)
		return fused->shape.channels;
	if (input && fused->node->op == OP_CONCATENATE)
		return shape_size(fused->shape) - shape_size(fused->in_shape);
	return shape_size(fused->in_shape);
}

static struct example example_of(const struct layer_call *call, size_t index, float *scratch)
{
	const struct fused_layer *fused = call->fused;
	struct example x = { .fused = fused,
			     .shape = fused->shape,
			     .size = shape_size(fused->shape),
			     .scratch = scratch };

	x.out = call->out ? call->out + index * x.size : NULL;
	x.gradient = call->gradient ? call->gradient + index * x.size : NULL;
	for (int i = 0; i < fused->input_count; i++) {
		size_t at = index * input_size(fused, i);

		x.in[i] = call->in[i] ? call->in[i] + at : NULL;
		x.in_gradients[i] = call->in_gradients[i] ? call->in_gradients[i] + at : NULL;
	}
	return x;
}

static void forward_piece(const void *context, size_t index, float *scratch)
{
	struct example x = example_of(context, index, scratch);

	layers[x.fused->node->op].forward(&x);
}

static int forward(const struct layer_call *call, struct error *err)
{
	return call_in_parallel(call, call->count, forward_piece, call, err);
}

static size_t partial_count(const struct layer_call *call)
{
	return call->fused->weight_count ? MIN(call->count, WEIGHT_PARTIALS) : call->count;
}

static float *partial_gradients(const struct layer_call *call, size_t partial)
{
	return call->workspace->shared + partial * fused_aligned(call->fused->weight_count);
}

static void backward_piece(const void *context, size_t index, float *scratch)
{
	const struct layer_call *call = context;
	const struct fused_layer *fused = call->fused;
	struct span examples = span_part(call->count, partial_count(call), index);

	memset(partial_gradients(call, index), 0, fused->weight_count * sizeof(float));
	for (size_t i = examples.first; i < examples.first + examples.count; i++) {
		struct example x = example_of(call, i, scratch);

		x.weight_gradients = partial_gradients(call, index);
		for (int k = 0; k < fused->input_count; k++)
			if (x.in_gradients[k] && !call->adds[k])
				memset(x.in_gradients[k], 0, input_size(fused, k) * sizeof(float));
		layers[fused->node->op].backward(&x);
	}
}

static int backward(const struct layer_call *call, struct error *err)
{
	int ret = call_in_parallel(call, partial_count(call), backward_piece, call, err);

	for (size_t i = 0; !ret && call->weight_gradients && i < partial_count(call); i++)
		cpu_add_scaled(call->weight_gradients, partial_gradients(call, i), 1,
			       call->fused->weight_count);
	return ret;
}

const struct fused_kind layer_kind = {
	.describe = describe, .needs = needs, .forward = forward, .backward = backward
};
