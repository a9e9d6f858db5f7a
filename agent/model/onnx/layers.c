// SPDX-License-Identifier: MIT
/* The operators that have weights or a window. */
#include <string.h>

#include "model/onnx/tracer.h"

#define WINDOW_LIMIT 4096

static struct tensor weights(struct tracer *tracer, size_t index)
{
	return constant_tensor(tracer, *trace_input(tracer, index));
}

/* One value a channel, whatever axes of length one it comes with. */
static struct tensor row_or_none(struct tracer *tracer, size_t index)
{
	struct value value;

	if (!trace_has_input(tracer, index))
		return (struct tensor){ 0 };
	value = *trace_input(tracer, index);
	view_reshape(&value.view, 1, &(int){ view_count(&value.view) });
	return constant_tensor(tracer, value);
}

static bool within(int number, int least)
{
	return number >= least && number <= WINDOW_LIMIT;
}

static struct window read_window(struct tracer *tracer, int height, int width)
{
	int strides[VIEW_RANK] = { 1, 1 }, dilations[VIEW_RANK] = { 1, 1 }, pads[VIEW_RANK] = { 0 };

	trace_list(tracer, strides, "strides", SIZE_MAX);
	trace_list(tracer, dilations, "dilations", SIZE_MAX);
	trace_list(tracer, pads, "pads", SIZE_MAX);
	if (!trace_text_is(tracer, "auto_pad", "NOTSET") &&
	    !trace_text_is(tracer, "auto_pad", "VALID"))
		trace_fail(tracer, "auto_pad is not supported");
	if (dilations[0] != 1 || dilations[1] != 1)
		trace_fail(tracer, "dilation is not supported");
	if (strides[0] != strides[1])
		trace_fail(tracer, "strides that differ between the axes are not supported");
	if (pads[0] != pads[2] || pads[1] != pads[3])
		trace_fail(tracer, "padding that differs between opposite sides is not supported");
	if (!trace_expect(tracer,
			  within(height, 1) && within(width, 1) && within(strides[0], 1) &&
				  within(pads[0], 0) && within(pads[1], 0),
			  "its window is impossible"))
		return (struct window){ .height = 1, .width = 1, .stride = 1 };
	return (struct window){ .height = height,
				.width = width,
				.stride = strides[0],
				.pad_y = pads[0],
				.pad_x = pads[1] };
}

/* The input of a convolution or an average, with the zeros of a Pad moved into @window. */
static int padded_image(struct tracer *tracer, struct window *window)
{
	struct value *in = trace_input(tracer, 0), bare = *in;

	if (in->form != FORM_PADDED)
		return value_image(tracer, in);
	window->pad_y += in->pad_y;
	window->pad_x += in->pad_x;
	bare.form = FORM_PLAIN;
	return value_image(tracer, &bare);
}

void trace_pad(struct tracer *tracer)
{
	int pads[VIEW_RANK] = { 0 }, count = trace_list(tracer, pads, "pads", 1);
	struct value value;

	value_image(tracer, trace_input(tracer, 0));
	if (count != 8 || pads[0] || pads[1] || memcmp(pads, pads + 4, 4 * sizeof(*pads)) != 0 ||
	    !within(pads[2], 0) || !within(pads[3], 0) || trace_has_input(tracer, 3) ||
	    !trace_text_is(tracer, "mode", "constant") || trace_real(tracer, "value", 0) != 0 ||
	    (trace_has_input(tracer, 2) && constant_scalar(tracer, trace_input(tracer, 2)) != 0))
		trace_fail(tracer, "only zeros, equally on opposite sides, are supported");
	value = *trace_input(tracer, 0);
	value.pad_y = pads[2];
	value.pad_x = pads[3];
	if (value.pad_y || value.pad_x)
		value.form = FORM_PADDED;
	trace_output(tracer, value);
}

void trace_conv(struct tracer *tracer)
{
	struct tensor weight = weights(tracer, 1), bias = row_or_none(tracer, 2);
	struct window window = read_window(tracer, weight.dims[2], weight.dims[3]);
	int node = padded_image(tracer, &window);

	node = builder_filter(&tracer->builder, node, weight, bias, window);
	if (!trace_failed(tracer) &&
	    trace_node(tracer, node)->groups != trace_integer(tracer, "group", 1))
		trace_fail(tracer, "its weights do not fit its number of groups");
	trace_output(tracer, value_of_image(tracer, node));
}

/* Whether each window of an axis holds some of the input, and any padding that it counts. */
static bool windows_fit(int in, int out, int size, int padding, struct window window)
{
	int64_t last = (int64_t)(out - 1) * window.stride - padding;

	return padding < size && last < in &&
		(!window.counts_padding || last + size <= in + padding);
}

void trace_pool(struct tracer *tracer)
{
	bool averages = !strcmp(tracer->node->op_type, "AveragePool");
	int size[VIEW_RANK] = { 0 }, node;
	struct shape in, out;
	struct window window;

	trace_list(tracer, size, "kernel_shape", SIZE_MAX);
	window = read_window(tracer, size[0], size[1]);
	if (averages) {
		bool counts = (!window.pad_y && !window.pad_x) ||
			trace_integer(tracer, "count_include_pad", 0);

		node = counts ? padded_image(tracer, &window) :
				value_image(tracer, trace_input(tracer, 0));
		window.counts_padding = counts && (window.pad_y || window.pad_x);
	} else {
		node = value_image(tracer, trace_input(tracer, 0));
	}
	in = builder_shape(&tracer->builder, node);
	node = builder_pool(&tracer->builder, averages ? OP_AVERAGE_POOL : OP_MAX_POOL, node,
			    window, trace_integer(tracer, "ceil_mode", 0));
	out = builder_shape(&tracer->builder, node);
	if (!windows_fit(in.height, out.height, window.height, window.pad_y, window) ||
	    !windows_fit(in.width, out.width, window.width, window.pad_x, window))
		trace_fail(tracer, "windows that hang so far over the edge are not supported");
	trace_output(tracer, value_of_image(tracer, node));
}

void trace_global_pool(struct tracer *tracer)
{
	int node = value_image(tracer, trace_input(tracer, 0));

	trace_output(tracer, value_of_image(tracer, builder_global_pool(&tracer->builder, node)));
}

static struct value mean_of_positions(struct tracer *tracer, struct value *in, unsigned int reduced)
{
	int axis = value_channel_axis(tracer, in), node = value_node(tracer, in, axis);
	struct view shape = in->view;

	for (int i = 0; i < shape.rank; i++) {
		if (shape.dims[i] > 1 && (reduced >> i & 1) == (i == axis))
			trace_fail(tracer, "only a mean over all positions is supported");
		shape.dims[i] = 1;
	}
	return value_of(tracer, builder_global_pool(&tracer->builder, node), &shape, axis);
}

void trace_reduce_mean(struct tracer *tracer)
{
	int axes[VIEW_RANK], count = trace_list(tracer, axes, "axes", 1), dims[VIEW_RANK], kept = 0;
	bool keeps = trace_integer(tracer, "keepdims", 1);
	struct value *in = trace_input(tracer, 0), out;
	int rank = in->view.rank;
	unsigned int reduced = 0;

	for (int i = 0; i < count; i++)
		reduced |= 1U << trace_axis(tracer, axes[i], rank);
	if (!trace_expect(tracer, reduced, "a mean of everything is not supported"))
		return;
	if (keeps && reduced == 1U << (rank - 1)) {
		if (!value_is(in, FORM_SQUARED))
			value_node(tracer, in, rank - 1);
		out = *in;
		out.form = in->form == FORM_SQUARED ? FORM_VARIANCE : FORM_MEAN;
	} else {
		out = mean_of_positions(tracer, in, reduced);
		for (int i = 0; i < rank; i++)
			if (keeps || !(reduced >> i & 1))
				dims[kept++] = out.view.dims[i];
		view_reshape(&out.view, kept, dims);
	}
	trace_output(tracer, out);
}

void trace_batch_norm(struct tracer *tracer)
{
	struct tensor parameters[NODE_PARAMETERS];
	struct value *in = trace_input(tracer, 0);
	int node = value_node(tracer, in, 1);

	if (trace_integer(tracer, "training_mode", 0) || tracer->node->n_output > 1)
		trace_fail(tracer, "the model was exported in training mode");
	for (int i = 0; i < NODE_PARAMETERS; i++)
		parameters[i] = weights(tracer, i + 1);
	node = builder_by_channel(&tracer->builder, OP_BATCH_NORM, node, parameters,
				  trace_real(tracer, "epsilon", 1e-5f));
	trace_output(tracer, value_of(tracer, node, &in->view, 1));
}

void trace_layer_norm(struct tracer *tracer)
{
	struct tensor parameters[NODE_PARAMETERS] = { weights(tracer, 1), row_or_none(tracer, 2) };
	struct value *in = trace_input(tracer, 0);
	int axis = trace_axis(tracer, trace_integer(tracer, "axis", -1), in->view.rank), node;

	if (axis != in->view.rank - 1)
		trace_fail(tracer, "only a norm over the last axis is supported");
	if (!parameters[PARAMETER_BIAS].count)
		parameters[PARAMETER_BIAS] = constant_fill(tracer, in->view.dims[axis], 0, NULL);
	node = builder_by_channel(&tracer->builder, OP_LAYER_NORM, value_node(tracer, in, axis),
				  parameters, trace_real(tracer, "epsilon", 1e-5f));
	trace_output(tracer, value_of(tracer, node, &in->view, axis));
}

static void trace_linear(struct tracer *tracer, bool by_outputs, struct tensor bias)
{
	struct value *in = trace_input(tracer, 0), matrix = *trace_input(tracer, 1);
	int axis = in->view.rank - 1, node = value_node(tracer, in, axis);

	if (!trace_expect(tracer,
			  matrix.view.rank == 2 &&
				  (by_outputs || view_move_axis(&matrix.view, 0, 1)),
			  "'%s' is not a matrix", matrix.name))
		return;
	node = builder_linear(&tracer->builder, node, constant_tensor(tracer, matrix), bias);
	trace_output(tracer, value_of(tracer, node, &in->view, axis));
}

void trace_gemm(struct tracer *tracer)
{
	if (trace_integer(tracer, "transA", 0) || trace_real(tracer, "alpha", 1) != 1 ||
	    trace_real(tracer, "beta", 1) != 1)
		trace_fail(tracer, "transA, alpha and beta are not supported");
	trace_linear(tracer, trace_integer(tracer, "transB", 0), row_or_none(tracer, 2));
}

void trace_matmul(struct tracer *tracer)
{
	if (trace_input(tracer, 1)->form == FORM_CONSTANT)
		trace_linear(tracer, false, (struct tensor){ 0 });
	else
		trace_product(tracer);
}
