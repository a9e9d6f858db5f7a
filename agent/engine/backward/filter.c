// SPDX-License-Identifier: MIT
/*
 * What is the same for every method: folding the norm into the weights, and unfolding their
 * gradient. The norm's input is never computed. Its weight's gradient is the sum of that input
 * times the output's gradient, which is the filter's weights times their folded gradient.
 */
#include "engine/backward/filter.h"

#include <string.h>

#include "kernels/cpu/backward.h"
#include "kernels/cpu/vector.h"

#define CHANNEL_PIECE ((size_t)16)
#define SHIFT_PARTIALS ((size_t)32)
#define PARTIAL_ROWS ((size_t)64) /* at least */

/* Offsets among the fused layer's weights. One that it lacks is 0. */
struct offsets {
	size_t bias, norm_weight, norm_bias;
};

static struct offsets offsets_of(const struct fused_layer *fused)
{
	const struct tensor *own = fused->node->parameters;
	size_t bias = own[PARAMETER_WEIGHT].count, norm = bias + own[PARAMETER_BIAS].count;
	size_t norm_bias = norm + fused->shape.channels;

	return (struct offsets){ .bias = norm > bias ? bias : 0,
				 .norm_weight = fused->norm ? norm : 0,
				 .norm_bias = norm_bias < fused->weight_count ? norm_bias : 0 };
}

static size_t channels_of(const struct filter *filter)
{
	return filter->groups * filter->outputs;
}

static size_t taps_of(const struct filter *filter)
{
	return filter->depth / filter->windows.channels;
}

static const struct filter_method *method_of(const struct filter *filter)
{
	return winograd_suits(filter) ? &winograd_method : &direct_method;
}

/* Its shapes and sizes, without the pointers that filter_of() adds. */
static struct filter filter_shapes(const struct fused_layer *fused, size_t count)
{
	const struct node *node = fused->node;
	size_t width = panels_width(fused->f32);
	struct filter filter = {
		.f32 = fused->f32,
		.windows = { .in = fused->in_shape,
			     .out = fused->shape,
			     .window = node->window,
			     .channels = fused->in_shape.channels / node->groups },
		.groups = node->groups,
		.outputs = fused->shape.channels / node->groups,
		.depth = node->parameters[PARAMETER_WEIGHT].count / fused->shape.channels,
		.rows = count * shape_positions(fused->shape),
	};

	filter.forward = (struct panels){ .rows = filter.depth, .width = width };
	filter.backward = (struct panels){ .rows = filter.outputs, .width = width };
	filter.forward_size = filter.depth * ROUND_UP(filter.outputs, width);
	if (fused->input_has_gradient)
		filter.backward_size = filter.outputs * ROUND_UP(filter.depth, width);
	filter.sums_stride = fused_stride(filter.depth);
	filter.partials = method_of(&filter)->partials(&filter);
	return filter;
}

static size_t sums_size(const struct filter *filter)
{
	return filter->partials * channels_of(filter) * filter->sums_stride;
}

/*
 * The shared scratch holds the partial sums of the shifts' gradient, the sums, and the method's
 * own.
 */
static struct filter filter_of(const struct layer_call *call)
{
	struct filter filter = filter_shapes(call->fused, call->count);
	size_t channels = fused_aligned(channels_of(&filter));

	filter.call = call;
	filter.gains = call->fused->prepared;
	filter.shifts = filter.gains + channels;
	filter.zeros = filter.shifts + channels;
	filter.forward.values = filter.zeros + fused_aligned(filter.windows.in.channels);
	filter.backward.values = filter.forward.values + filter.groups * filter.forward_size;
	filter.sums = call->workspace->shared + SHIFT_PARTIALS * channels;
	filter.shared = filter.sums + sums_size(&filter);
	return filter;
}

static void describe(struct fused_layer *fused)
{
	struct filter filter = filter_shapes(fused, 1);

	fused->reads[0] = true;
	fused->reads_output = fused->rectifies;
	fused->shares_gradient = fused->input_count > FUSED_RESIDUAL;
	fused->cost = 2.0 * (double)(shape_size(fused->shape) * filter.depth) *
		method_of(&filter)->work_fraction(&filter);
}

static struct fused_memory needs(const struct fused_layer *fused, size_t batch)
{
	struct filter filter = filter_shapes(fused, batch);
	struct fused_memory needs = method_of(&filter)->needs(&filter);
	size_t channels = fused_aligned(channels_of(&filter));

	needs.prepared = 2 * channels + fused_aligned(fused->in_shape.channels) +
		filter.groups * (filter.forward_size + filter.backward_size);
	needs.shared += SHIFT_PARTIALS * channels + sums_size(&filter);
	needs.own = MAX(needs.own, MIN(CHANNEL_PIECE, filter.outputs) * filter.depth);
	return needs;
}

static void fold_channel(const struct filter *filter, float *row, size_t c)
{
	const struct fused_layer *fused = filter->call->fused;
	const struct offsets at = offsets_of(fused);
	const float *weights = fused->weights;
	size_t inputs = filter->windows.channels, taps = taps_of(filter);
	float gain = 1, shift = at.bias ? weights[at.bias + c] : 0;

	if (fused->norm) {
		gain = weights[at.norm_weight + c] * fused->inverse_deviation[c];
		shift = (shift - fused->mean[c]) * gain +
			(at.norm_bias ? weights[at.norm_bias + c] : 0);
	}
	filter->gains[c] = gain;
	filter->shifts[c] = shift;
	cpu_transpose(row, inputs, weights + c * filter->depth, taps, inputs, taps, gain);
	cpu_flush_tiny(row, filter->depth);
}

static void fold_piece(const void *context, size_t index, float *rows)
{
	const struct filter *filter = context;
	size_t group = index % filter->groups, first = index / filter->groups * CHANNEL_PIECE;
	size_t count = MIN(CHANNEL_PIECE, filter->outputs - first);

	for (size_t i = 0; i < count; i++)
		fold_channel(filter, rows + i * filter->depth, group * filter->outputs + first + i);
	panels_put_columns(filter_group(filter->forward, filter->forward_size, group), first, rows,
			   count);
	if (filter->backward_size)
		panels_put_rows(filter_group(filter->backward, filter->backward_size, group), first,
				rows, count, filter->depth);
}

static int prepare(const struct layer_call *call, struct error *err)
{
	struct filter filter = filter_of(call);

	return call_in_parallel(call, filter.groups * DIV_ROUND_UP(filter.outputs, CHANNEL_PIECE),
				fold_piece, &filter, err);
}

static int forward(const struct layer_call *call, struct error *err)
{
	struct filter filter = filter_of(call);

	return method_of(&filter)->forward(&filter, err);
}

static size_t shift_partials(const struct filter *filter)
{
	return MIN(SHIFT_PARTIALS, DIV_ROUND_UP(filter->rows, PARTIAL_ROWS));
}

static float *shift_sums(const struct filter *filter, size_t partial)
{
	return filter->call->workspace->shared + partial * fused_aligned(channels_of(filter));
}

/* Take the gradient back through the ReLU and the sum, and add it up for the shifts. */
static void relu_backward_piece(const void *context, size_t index, float *scratch)
{
	const struct filter *filter = context;
	const struct layer_call *call = filter->call;
	struct span rows = span_part(filter->rows, shift_partials(filter), index);
	float *sums = shift_sums(filter, index), *residual = call->in_gradients[FUSED_RESIDUAL];
	size_t channels = channels_of(filter);

	memset(sums, 0, channels * sizeof(*sums));
	for (size_t row = rows.first; row < rows.first + rows.count; row++) {
		float *gradient = call->gradient + row * channels;

		if (call->fused->rectifies)
			cpu_relu_backward(gradient, call->out + row * channels, channels);
		cpu_add_scaled(sums, gradient, 1, channels);
		if (call->adds[FUSED_RESIDUAL])
			cpu_add_scaled(residual + row * channels, gradient, 1, channels);
	}
}

static void unfold_channel(const struct filter *filter, size_t c, float *scratch)
{
	const struct fused_layer *fused = filter->call->fused;
	const struct offsets at = offsets_of(fused);
	float *gradients = filter->call->weight_gradients, *sums = filter_sums(filter, 0, c);
	size_t inputs = filter->windows.channels, taps = taps_of(filter), depth = filter->depth;
	double shift = 0, centre;

	for (size_t partial = 0; partial < shift_partials(filter); partial++)
		shift += shift_sums(filter, partial)[c];
	for (size_t partial = 1; partial < filter->partials; partial++)
		cpu_add_scaled(sums, filter_sums(filter, partial, c), 1, depth);
	if (taps > 1) {
		cpu_transpose(scratch, taps, sums, inputs, taps, inputs, 1);
		sums = scratch;
	}
	cpu_add_scaled(gradients + c * depth, sums, filter->gains[c], depth);
	if (at.bias)
		gradients[at.bias + c] += (float)(filter->gains[c] * shift);
	if (at.norm_bias)
		gradients[at.norm_bias + c] += (float)shift;
	if (!fused->norm)
		return;
	centre = (at.bias ? fused->weights[at.bias + c] : 0) - fused->mean[c];
	gradients[at.norm_weight + c] += fused->inverse_deviation[c] *
		(float)(cpu_dot(fused->weights + c * depth, sums, depth) + centre * shift);
}

static void unfold_piece(const void *context, size_t index, float *scratch)
{
	size_t first = index * CHANNEL_PIECE;

	for (size_t c = first; c < MIN(first + CHANNEL_PIECE, channels_of(context)); c++)
		unfold_channel(context, c, scratch);
}

static int backward(const struct layer_call *call, struct error *err)
{
	struct filter filter = filter_of(call);
	const struct filter_method *method = method_of(&filter);
	int ret =
		call_in_parallel(call, shift_partials(&filter), relu_backward_piece, &filter, err);

	if (!ret && call->in_gradients[0])
		ret = method->input_gradient(&filter, err);
	if (ret || !call->weight_gradients)
		return ret;
	ret = method->weight_gradient(&filter, err);
	if (ret)
		return ret;
	return call_in_parallel(call, DIV_ROUND_UP(channels_of(&filter), CHANNEL_PIECE),
				unfold_piece, &filter, err);
}

const struct fused_kind filter_kind = { .describe = describe,
					.needs = needs,
					.prepare = prepare,
					.forward = forward,
					.backward = backward };
