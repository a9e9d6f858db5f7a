// SPDX-License-Identifier: MIT
/* Any filter's three passes as matrix products, in blocks that stay in the second-level cache. */
#include <string.h>

#include "engine/backward/filter.h"
#include "kernels/cpu/multiply.h"

#define BLOCK_ROWS ((size_t)102)
#define SLICE ((size_t)768) /* the most of a product's depth at once */
#define BAND ((size_t)256) /* columns that are scattered at once */

/* The weights' gradient is cut into patches, each of which goes through its rows in batches. */
#define PATCH ((size_t)256)
#define PATCH_ROWS ((size_t)112)
#define ENOUGH_PIECES ((size_t)16)
#define PARTIAL_ROWS ((size_t)1024)

/* Whether the input already is the matrix of windows. */
static bool is_pointwise(const struct filter *filter)
{
	const struct windows *windows = &filter->windows;

	return filter->depth == windows->channels && windows->window.stride == 1 &&
		!windows->window.pad_y && !windows->window.pad_x &&
		windows->in.height == windows->out.height &&
		windows->in.width == windows->out.width;
}

static size_t block_count(const struct filter *filter)
{
	return DIV_ROUND_UP(filter->rows, BLOCK_ROWS);
}

/* Part @index of @parts of @total, cut only between the widest panels. */
static struct span panel_span(size_t total, size_t parts, size_t index)
{
	struct span span = span_part(DIV_ROUND_UP(total, PANELS_WIDEST), parts, index);

	span.first *= PANELS_WIDEST;
	span.count = MIN(span.count * PANELS_WIDEST, total - span.first);
	return span;
}

static void forward_group(const struct filter *filter, struct span rows, size_t group,
			  float *scratch)
{
	const struct layer_call *call = filter->call;
	const struct windows *windows = &filter->windows;
	const struct panels weights = filter_group(filter->forward, filter->forward_size, group);
	const float *in = call->in[0] + group * windows->channels;
	size_t slices = DIV_ROUND_UP(filter->depth, SLICE);
	struct multiplication product = {
		.out = call->out + rows.first * windows->out.channels + group * filter->outputs,
		.out_stride = windows->out.channels,
		.rows = rows.count,
		.columns = filter->outputs,
	};

	for (size_t i = 0; i < slices; i++) {
		struct span slice = panel_span(filter->depth, slices, i);

		product.cold = slices == 1 && is_pointwise(filter);
		product.left_stride =
			product.cold ? (size_t)windows->in.channels : fused_stride(slice.count);
		product.left = product.cold ? in + rows.first * product.left_stride : scratch;
		if (!product.cold)
			cpu_gather(windows, scratch, in,
				   (struct matrix_part){ .row = rows.first,
							 .rows = rows.count,
							 .column = slice.first,
							 .columns = slice.count,
							 .stride = product.left_stride });
		product.depth = slice.count;
		product.bias = i ? NULL : filter->shifts + group * filter->outputs;
		product.accumulates = i || call->in[FUSED_RESIDUAL];
		product.rectifies = i == slices - 1 && call->fused->rectifies;
		cpu_multiply_panels(filter->f32, product, weights, slice.first, 0);
	}
}

static void forward_piece(const void *context, size_t index, float *scratch)
{
	const struct filter *filter = context;
	const struct layer_call *call = filter->call;
	struct span rows = span_part(filter->rows, block_count(filter), index);
	size_t channels = filter->windows.out.channels, at = rows.first * channels;

	if (call->in[FUSED_RESIDUAL])
		memcpy(call->out + at, call->in[FUSED_RESIDUAL] + at,
		       rows.count * channels * sizeof(float));
	for (size_t group = 0; group < filter->groups; group++)
		forward_group(filter, rows, group, scratch);
}

static int forward(const struct filter *filter, struct error *err)
{
	return call_in_parallel(filter->call, block_count(filter), forward_piece, filter, err);
}

/* The gradient of @part of the matrix of windows. */
static void window_gradient(const struct filter *filter, float *out, struct matrix_part part,
			    size_t group, bool adds)
{
	const struct panels weights = filter_group(filter->backward, filter->backward_size, group);
	size_t channels = filter->windows.out.channels,
	       slices = DIV_ROUND_UP(filter->outputs, SLICE);
	const float *gradient =
		filter->call->gradient + part.row * channels + group * filter->outputs;
	struct multiplication product = { .out = out,
					  .out_stride = part.stride,
					  .left_stride = channels,
					  .rows = part.rows,
					  .columns = part.columns,
					  .cold = slices == 1 && !part.column };

	for (size_t i = 0; i < slices; i++) {
		struct span slice = panel_span(filter->outputs, slices, i);

		product.left = gradient + slice.first;
		product.depth = slice.count;
		product.accumulates = i || adds;
		cpu_multiply_panels(filter->f32, product, weights, slice.first, part.column);
	}
}

static void pointwise_gradient_piece(const void *context, size_t index, float *scratch)
{
	const struct filter *filter = context;
	struct span rows = span_part(filter->rows, block_count(filter), index);
	struct matrix_part part = { .row = rows.first,
				    .rows = rows.count,
				    .column = 0,
				    .columns = filter->depth,
				    .stride = filter->windows.in.channels };
	float *out = filter->call->in_gradients[0] + rows.first * part.stride;

	for (size_t group = 0; group < filter->groups; group++)
		window_gradient(filter, out + group * filter->depth, part, group,
				filter->call->adds[0]);
}

static void scatter_block(const struct filter *filter, size_t row, size_t rows, size_t group,
			  float *scratch)
{
	float *out = filter->call->in_gradients[0] + group * filter->windows.channels;
	struct matrix_part part = { .row = row, .rows = rows, .stride = fused_stride(BAND) };

	for (; part.column < filter->depth; part.column += BAND) {
		part.columns = MIN(BAND, filter->depth - part.column);
		window_gradient(filter, scratch, part, group, false);
		cpu_scatter(&filter->windows, out, scratch, part);
	}
}

/* Windows overlap, so a piece takes whole examples. */
static size_t scatter_count(const struct filter *filter)
{
	return MIN(filter->call->count, block_count(filter));
}

static void scatter_piece(const void *context, size_t index, float *scratch)
{
	const struct filter *filter = context;
	const struct layer_call *call = filter->call;
	struct span examples = span_part(call->count, scatter_count(filter), index);
	size_t size = shape_size(filter->windows.in), each = shape_positions(filter->windows.out);
	size_t blocks = DIV_ROUND_UP(examples.count * each, BLOCK_ROWS);

	if (!call->adds[0])
		memset(call->in_gradients[0] + examples.first * size, 0,
		       examples.count * size * sizeof(float));
	for (size_t block = 0; block < blocks; block++) {
		struct span rows = span_part(examples.count * each, blocks, block);

		for (size_t group = 0; group < filter->groups; group++)
			scatter_block(filter, examples.first * each + rows.first, rows.count, group,
				      scratch);
	}
}

static int input_gradient(const struct filter *filter, struct error *err)
{
	if (is_pointwise(filter))
		return call_in_parallel(filter->call, block_count(filter), pointwise_gradient_piece,
					filter, err);
	return call_in_parallel(filter->call, scatter_count(filter), scatter_piece, filter, err);
}

static size_t patch_count(const struct filter *filter)
{
	return filter->groups * DIV_ROUND_UP(filter->outputs, PATCH) *
		DIV_ROUND_UP(filter->depth, PATCH);
}

static size_t partial_count(const struct filter *filter)
{
	return MIN(DIV_ROUND_UP(ENOUGH_PIECES, patch_count(filter)),
		   DIV_ROUND_UP(filter->rows, PARTIAL_ROWS));
}

static void weight_gradient_piece(const void *context, size_t index, float *scratch)
{
	const struct filter *filter = context;
	const struct windows *windows = &filter->windows;
	size_t across = DIV_ROUND_UP(filter->depth, PATCH),
	       down = DIV_ROUND_UP(filter->outputs, PATCH);
	size_t partial = index / patch_count(filter),
	       group = index / across / down % filter->groups;
	struct span columns = panel_span(filter->depth, across, index % across);
	struct span outputs = panel_span(filter->outputs, down, index / across % down);
	struct span rows = span_part(filter->rows, filter->partials, partial);
	size_t channel = group * filter->outputs + outputs.first;
	size_t batches = DIV_ROUND_UP(rows.count, PATCH_ROWS);
	float *inputs = scratch, *gradients = scratch + PATCH_ROWS * fused_stride(PATCH);
	/* Whole vectors are quicker, and the columns past the last are never read. */
	struct multiplication product = {
		.out = filter_sums(filter, partial, channel) + columns.first,
		.left = gradients,
		.right = inputs,
		.rows = outputs.count,
		.columns = fused_aligned(columns.count),
		.out_stride = filter->sums_stride,
		.left_stride = fused_stride(outputs.count),
		.right_stride = fused_stride(columns.count),
		.transposed = true,
	};

	if (product.columns > columns.count)
		memset(inputs, 0, PATCH_ROWS * product.right_stride * sizeof(*inputs));
	for (size_t i = 0; i < batches; i++) {
		struct span batch = span_part(rows.count, batches, i);
		size_t row = rows.first + batch.first;
		const float *from = filter->call->gradient + row * windows->out.channels + channel;

		cpu_gather(windows, inputs, filter->call->in[0] + group * windows->channels,
			   (struct matrix_part){ .row = row,
						 .rows = batch.count,
						 .column = columns.first,
						 .columns = columns.count,
						 .stride = product.right_stride });
		for (size_t r = 0; r < batch.count; r++, from += windows->out.channels)
			memcpy(gradients + r * product.left_stride, from,
			       outputs.count * sizeof(*from));
		product.depth = batch.count;
		product.accumulates = i;
		cpu_multiply(filter->f32, &product);
	}
}

static int weight_gradient(const struct filter *filter, struct error *err)
{
	return call_in_parallel(filter->call, filter->partials * patch_count(filter),
				weight_gradient_piece, filter, err);
}

static double work_fraction(const struct filter *filter)
{
	return 1;
}

static struct fused_memory needs(const struct filter *filter)
{
	return (struct fused_memory){ .own = MAX(BLOCK_ROWS * fused_stride(SLICE),
						 2 * PATCH_ROWS * fused_stride(PATCH)) };
}

const struct filter_method direct_method = {
	.work_fraction = work_fraction,
	.partials = partial_count,
	.needs = needs,
	.forward = forward,
	.input_gradient = input_gradient,
	.weight_gradient = weight_gradient,
};
