// SPDX-License-Identifier: MIT
/* Turning a view of a node into a node of its own, and back. */
#include <string.h>

#include "model/onnx/tracer.h"

/*
 * The output of @node as a value with the shape of @like. @axis holds the node's channels, and the
 * other axes its positions.
 */
struct value value_of(struct tracer *tracer, int node, const struct view *like, int axis)
{
	struct shape shape = builder_shape(&tracer->builder, node);
	struct value value = { .form = FORM_PLAIN, .node = node, .gain = 1 };
	int dims[VIEW_RANK + 1], count = 0;

	for (int i = 0; i < like->rank; i++)
		if (i != axis)
			dims[count++] = like->dims[i];
	dims[count++] = shape.channels;
	if (!view_dense(&value.view, count, dims) ||
	    (size_t)view_count(&value.view) != shape_size(shape) ||
	    !view_move_axis(&value.view, count - 1, axis))
		trace_fail(tracer, "its result has an impossible shape");
	return value;
}

struct value value_of_image(struct tracer *tracer, int node)
{
	struct shape shape = builder_shape(&tracer->builder, node);

	return value_of(tracer, node,
			&(struct view){ .rank = 4, .dims = { 1, 1, shape.height, shape.width } },
			1);
}

/*
 * Whether @axis is a run of the node's channels, and the other axes cover all of its positions or
 * only the first.
 */
static bool has_channels_at(const struct tracer *tracer, const struct value *value, int axis)
{
	struct shape shape = builder_shape(&tracer->builder, value->node);
	struct view view = value->view;
	int channels = view.dims[axis], positions;

	if (axis >= view.rank || !view_count(&view) || !view_move_axis(&view, axis, view.rank - 1))
		return false;
	positions = view_count(&view) / channels;
	return (positions == 1 || (size_t)positions == shape_positions(shape)) &&
		channels <= shape.channels - view.offset &&
		view_walks(&view, (struct loop[]){ { positions, shape.channels }, { channels, 1 } },
			   2);
}

int value_channel_axis(struct tracer *tracer, const struct value *value)
{
	if (value->view.rank == 4 && has_channels_at(tracer, value, 1))
		return 1;
	for (int axis = value->view.rank - 1; axis > 0; axis--)
		if (has_channels_at(tracer, value, axis))
			return axis;
	return 0;
}

/* Part of a linear layer's output, such as the keys, is a smaller linear layer. */
static int take_channels(struct tracer *tracer, int index, int first, int count)
{
	struct node node = *trace_node(tracer, index);

	if (count == node.shape.channels)
		return index;
	if (node.op != OP_LINEAR)
		return builder_slice(&tracer->builder, index, first, count);
	return builder_linear(&tracer->builder, node.inputs[0],
			      tensor_rows(&node.parameters[PARAMETER_WEIGHT], first, count),
			      tensor_rows(&node.parameters[PARAMETER_BIAS], first, count));
}

/* The node whose output is @value, with @axis as its channels. @value then refers to it. */
int value_node(struct tracer *tracer, struct value *value, int axis)
{
	const char *name = value->name;
	int node = value->node;

	if (!trace_expect(tracer, value->form != FORM_CONSTANT,
			  "a constant is not supported as this input") ||
	    !trace_expect(tracer, value->form == FORM_PLAIN,
			  "'%s' is supported only as part of a layer norm, GELU, attention, padded "
			  "window or final softmax",
			  name) ||
	    !trace_expect(tracer, axis >= 0 && has_channels_at(tracer, value, axis),
			  "'%s' is laid out in a way that is not supported", name))
		return 0;
	if (view_count(&value->view) == value->view.dims[axis] &&
	    shape_positions(trace_node(tracer, node)->shape) > 1)
		node = builder_first_token(&tracer->builder, node);
	if (!trace_failed(tracer))
		node = take_channels(tracer, node, value->view.offset, value->view.dims[axis]);
	if (!value_is(value, FORM_PLAIN))
		node = node_affine(tracer, node, &value->gain, &value->shift, 0);
	*value = value_of(tracer, node, &value->view, axis);
	value->name = name;
	return node;
}

int value_image(struct tracer *tracer, struct value *value)
{
	int node = value_node(tracer, value, 1);
	struct shape shape = builder_shape(&tracer->builder, node);

	if (value->view.rank != 4 || value->view.dims[2] != shape.height ||
	    value->view.dims[3] != shape.width)
		trace_fail(tracer, "'%s' is not laid out as a picture", value->name);
	return node;
}

/* Add a node for a channel shuffle at once, because no view can describe a slice of one. */
void value_emit_shuffle(struct tracer *tracer, struct value *value)
{
	struct shape shape = builder_shape(&tracer->builder, value->node);
	struct view view = value->view;
	struct loop loops[3];
	int groups;

	if (!value_is(value, FORM_PLAIN) || view.rank != 4 || view.dims[1] != shape.channels ||
	    view.offset || !view_move_axis(&view, 1, 3) || view.loop_count < 2)
		return;
	groups = view.loops[view.loop_count - 1].size;
	loops[0] = (struct loop){ .size = (int)shape_positions(shape), .stride = shape.channels };
	loops[1] = (struct loop){ .size = shape.channels / groups, .stride = 1 };
	loops[2] = (struct loop){ .size = groups, .stride = shape.channels / groups };
	if (groups < shape.channels && view_walks(&view, loops, 3))
		*value = value_of(tracer, builder_shuffle(&tracer->builder, value->node, groups),
				  &value->view, 1);
}

/* Scale the input with a 1x1 convolution, since on a GPU no other layer can read it. */
static int scale_picture(struct tracer *tracer, const float *gains, struct tensor bias)
{
	float *diagonal;
	struct tensor weight = constant_fill(tracer, 9, 0, &diagonal);

	for (size_t c = 0; diagonal && c < 3; c++)
		diagonal[4 * c] = gains[c];
	weight.rank = 4;
	memcpy(weight.dims, (int[]){ 3, 3, 1, 1 }, sizeof(weight.dims));
	return builder_convolution(&tracer->builder, 0, weight, bias, 1, 0);
}

/* Node @index times @gains plus @shifts, whose entries for each channel are @stride apart. */
int node_affine(struct tracer *tracer, int index, const double *gains, const double *shifts,
		int stride)
{
	struct node node = *trace_node(tracer, index);
	const float *old_weight = node.parameters[PARAMETER_WEIGHT].values;
	const float *old_bias = node.parameters[PARAMETER_BIAS].values;
	bool merges = node.op == OP_LAYER_NORM && old_weight && old_bias;
	bool scales = false, adds = false;
	size_t channels = node.shape.channels;
	struct tensor parameters[NODE_PARAMETERS] = { 0 };
	float *weight, *bias;

	parameters[PARAMETER_WEIGHT] = constant_fill(tracer, channels, 1, &weight);
	parameters[PARAMETER_BIAS] = constant_fill(tracer, channels, 0, &bias);
	if (trace_failed(tracer))
		return 0;
	for (size_t c = 0; c < channels; c++) {
		double gain = gains ? gains[c * stride] : 1,
		       shift = shifts ? shifts[c * stride] : 0;

		weight[c] = (float)(merges ? gain * old_weight[c] : gain);
		bias[c] = (float)(merges ? gain * old_bias[c] + shift : shift);
		scales |= gain != 1;
		adds |= shift != 0;
	}
	if (!scales && !adds)
		return index;
	if (node.op == OP_INPUT)
		return scale_picture(tracer, weight, parameters[PARAMETER_BIAS]);
	if (merges)
		return builder_by_channel(&tracer->builder, OP_LAYER_NORM, node.inputs[0],
					  parameters, node.epsilon);
	if (!scales && (node.op == OP_LINEAR || node.op == OP_CONVOLUTION) &&
	    !node.parameters[PARAMETER_BIAS].count) {
		node.parameters[PARAMETER_BIAS] = parameters[PARAMETER_BIAS];
		return builder_append(&tracer->builder, &node);
	}
	if (!adds) {
		parameters[PARAMETER_BIAS] = (struct tensor){ 0 };
		return builder_by_channel(&tracer->builder, OP_SCALE, index, parameters, 0);
	}
	parameters[PARAMETER_MEAN] = constant_fill(tracer, channels, 0, NULL);
	parameters[PARAMETER_VARIANCE] = constant_fill(tracer, channels, 1, NULL);
	return builder_by_channel(&tracer->builder, OP_BATCH_NORM, index, parameters, 0);
}
