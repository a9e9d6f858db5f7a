// SPDX-License-Identifier: MIT
/* The operators that only move values, be they constants or activations. */
#include "model/onnx/tracer.h"

static struct value movable_input(struct tracer *tracer)
{
	struct value *value = trace_input(tracer, 0);

	if (value->form != FORM_CONSTANT && value->form != FORM_PLAIN)
		value_node(tracer, value, 0); /* this fails, with the right message */
	return *value;
}

static void finish(struct tracer *tracer, const struct value *value, bool possible)
{
	if (trace_expect(tracer, possible,
			 "it does not fit the shape of '%s', or rearranges it in a way that is not "
			 "supported",
			 value->name))
		trace_output(tracer, *value);
}

void trace_identity(struct tracer *tracer)
{
	if (trace_has_input(tracer, 2) && constant_scalar(tracer, trace_input(tracer, 2)) != 0)
		trace_fail(tracer, "the model was exported in training mode");
	trace_output(tracer, *trace_input(tracer, 0));
}

void trace_reshape(struct tracer *tracer)
{
	int dims[VIEW_RANK], rank = trace_list(tracer, dims, NULL, 1), open = -1;
	struct value value = movable_input(tracer);
	int rest = view_count(&value.view);
	bool possible;

	for (int i = 0; i < rank; i++) {
		if (!dims[i] && i < value.view.rank && !trace_integer(tracer, "allowzero", 0))
			dims[i] = value.view.dims[i];
		if (dims[i] == -1)
			open = i;
		else if (dims[i] > 0)
			rest /= dims[i];
	}
	if (open >= 0)
		dims[open] = rest;
	possible = rank >= 0 && view_reshape(&value.view, rank, dims);
	if (possible)
		value_emit_shuffle(tracer, &value);
	finish(tracer, &value, possible);
}

void trace_flatten(struct tracer *tracer)
{
	struct value value = movable_input(tracer);
	int axis = trace_integer(tracer, "axis", 1), dims[2] = { 1, 1 };

	if (axis != value.view.rank)
		axis = trace_axis(tracer, axis, value.view.rank);
	for (int i = 0; i < value.view.rank; i++)
		dims[i >= axis] *= value.view.dims[i];
	finish(tracer, &value, view_reshape(&value.view, 2, dims));
}

void trace_squeeze(struct tracer *tracer)
{
	int axes[VIEW_RANK], count = trace_list(tracer, axes, "axes", 1), dims[VIEW_RANK], rank = 0;
	struct value value = movable_input(tracer);
	unsigned int dropped = 0;

	for (int i = 0; i < count; i++)
		dropped |= 1U << trace_axis(tracer, axes[i], value.view.rank);
	for (int i = 0; i < value.view.rank; i++)
		if (count < 0 ? value.view.dims[i] != 1 : !(dropped >> i & 1))
			dims[rank++] = value.view.dims[i];
	finish(tracer, &value, view_reshape(&value.view, rank, dims));
}

void trace_unsqueeze(struct tracer *tracer)
{
	int axes[VIEW_RANK], count = trace_list(tracer, axes, "axes", 1), dims[VIEW_RANK];
	struct value value = movable_input(tracer);
	int rank = value.view.rank + count;
	unsigned int added = 0;

	if (count < 0 || rank > VIEW_RANK) {
		finish(tracer, &value, false);
		return;
	}
	for (int i = 0; i < count; i++)
		added |= 1U << trace_axis(tracer, axes[i], rank);
	for (int i = 0, next = 0; i < rank; i++)
		dims[i] = added >> i & 1 ? 1 : value.view.dims[next++];
	finish(tracer, &value,
	       __builtin_popcount(added) == count && view_reshape(&value.view, rank, dims));
}

void trace_transpose(struct tracer *tracer)
{
	int order[VIEW_RANK], count = trace_list(tracer, order, "perm", SIZE_MAX);
	struct value value = movable_input(tracer);

	for (int i = 0; count < 0 && i < value.view.rank; i++)
		order[i] = value.view.rank - 1 - i;
	finish(tracer, &value,
	       (count < 0 || count == value.view.rank) && view_transpose(&value.view, order));
}

void trace_expand(struct tracer *tracer)
{
	int dims[VIEW_RANK], rank = trace_list(tracer, dims, NULL, 1);
	struct value value = movable_input(tracer);
	int count = view_count(&value.view);
	struct view shape;

	finish(tracer, &value,
	       rank >= 0 && view_dense(&shape, rank, dims) && view_broadcast(&value.view, &shape) &&
		       (value.form == FORM_CONSTANT || view_count(&value.view) == count));
}

void trace_slice(struct tracer *tracer)
{
	int starts[VIEW_RANK] = { 0 }, ends[VIEW_RANK] = { 0 }, axes[VIEW_RANK], steps[VIEW_RANK];
	int count = trace_list(tracer, starts, "starts", 1);
	int axis_count = trace_list(tracer, axes, "axes", 3);
	int step_count = trace_list(tracer, steps, NULL, 4);
	bool possible = count >= 0 && trace_list(tracer, ends, "ends", 2) == count;
	struct value value = movable_input(tracer);

	/* This is how PyTorch reverses its list of paddings. */
	if (possible && value.form == FORM_CONSTANT && value.view.rank && count == 1 &&
	    step_count == 1 && *steps == -1 && (axis_count < 1 || !*axes) && *starts == -1 &&
	    *ends < -value.view.dims[0]) {
		constant_reverse(tracer);
		return;
	}
	for (int i = 0; possible && i < count; i++) {
		int axis = trace_axis(tracer, i < axis_count ? axes[i] : i, value.view.rank);
		int first = clamp_index(starts[i], value.view.dims[axis]);
		int end = clamp_index(ends[i], value.view.dims[axis]);

		possible = trace_expect(tracer, i >= step_count || steps[i] == 1,
					"steps other than 1 are not supported") &&
			view_slice(&value.view, axis, first, MAX(end - first, 0));
	}
	finish(tracer, &value, possible);
}

void trace_split(struct tracer *tracer)
{
	int sizes[VIEW_RANK], count = trace_list(tracer, sizes, "split", 1), first = 0;
	struct value whole = movable_input(tracer);
	int axis = trace_axis(tracer, trace_integer(tracer, "axis", 0), whole.view.rank);
	size_t parts = tracer->node->n_output, total = whole.view.dims[axis];

	for (size_t i = 0; i < parts; i++) {
		int size = (int)MIN(DIV_ROUND_UP(total, parts), total - first);
		struct value part = whole;

		if (count >= 0)
			size = (size_t)count == parts ? sizes[i] : -1;
		if (!trace_expect(tracer, view_slice(&part.view, axis, first, size),
				  "it divides '%s' in a way that is not supported", whole.name))
			return;
		trace_define(tracer, tracer->node->output[i], &part);
		first += size;
	}
}

void trace_gather(struct tracer *tracer)
{
	struct value value = movable_input(tracer), *indices = trace_input(tracer, 1);
	int axis = trace_axis(tracer, trace_integer(tracer, "axis", 0), value.view.rank);
	int index[VIEW_RANK] = { 0 }, dims[VIEW_RANK], rank = 0;

	if (value.form == FORM_CONSTANT && view_count(&indices->view) != 1) {
		constant_gather(tracer, axis);
		return;
	}
	if (!trace_expect(tracer, indices->view.rank < 2 && trace_list(tracer, index, NULL, 1) == 1,
			  "only a single index is supported"))
		return;
	for (int i = 0; i < value.view.rank; i++)
		if (i != axis || indices->view.rank)
			dims[rank++] = i == axis ? 1 : value.view.dims[i];
	if (*index < 0)
		*index += value.view.dims[axis];
	finish(tracer, &value,
	       view_slice(&value.view, axis, *index, 1) && view_reshape(&value.view, rank, dims));
}

/* A class token goes before the patches. The positions are added later, if there are any. */
static void prepend_token(struct tracer *tracer, int axis)
{
	struct value *token = trace_input(tracer, 0), *patches = trace_input(tracer, 1);
	struct view shape = patches->view;
	struct tensor weight, positions;
	int node;

	if (!trace_expect(tracer,
			  tracer->node->n_input == 2 && shape.rank == 3 && shape.dims[0] == 1 &&
				  axis == 1 && token->view.dims[1] == 1,
			  "of constants, only one class token can be put before the patches"))
		return;
	node = value_node(tracer, patches, 2);
	weight = constant_tensor(tracer, *token);
	positions = constant_fill(tracer, (size_t)view_count(&shape) + shape.dims[2], 0, NULL);
	node = builder_embed(&tracer->builder, node, weight, positions);
	if (trace_failed(tracer))
		return;
	shape.dims[1]++;
	trace_output(tracer, value_of(tracer, node, &shape, 2));
}

/* Inception's transform_input takes the colours apart, scales each and joins them again. */
static bool rejoin_colours(struct tracer *tracer, int axis)
{
	struct value picture = value_of_image(tracer, 0);
	double gains[3], shifts[3];

	if (axis != 1 || tracer->node->n_input != 3)
		return false;
	for (int c = 0; c < 3; c++) {
		const struct value *part = trace_input(tracer, c);
		struct view colour = picture.view;

		if (part->form != FORM_PLAIN || part->node || !view_slice(&colour, 1, c, 1) ||
		    part->view.offset != c || !view_same_dims(&part->view, &colour) ||
		    !view_walks(&part->view, colour.loops, colour.loop_count))
			return false;
		gains[c] = part->gain;
		shifts[c] = part->shift;
	}
	trace_output(tracer, value_of_image(tracer, node_affine(tracer, 0, gains, shifts, 1)));
	return true;
}

static void join_channels(struct tracer *tracer, int axis)
{
	int node = value_node(tracer, trace_input(tracer, 0), axis);
	struct view shape = trace_input(tracer, 0)->view;

	for (size_t i = 1; i < tracer->node->n_input && !trace_failed(tracer); i++) {
		struct value *part = trace_input(tracer, i);

		shape.dims[axis] = part->view.dims[axis];
		if (!view_same_dims(&shape, &part->view))
			trace_fail(tracer, "its inputs differ in shape");
		node = builder_concatenate(&tracer->builder, node, value_node(tracer, part, axis));
	}
	trace_output(tracer, value_of(tracer, node, &shape, axis));
}

void trace_concat(struct tracer *tracer)
{
	const struct value *first = trace_input(tracer, 0);
	int axis = trace_axis(tracer, trace_integer(tracer, "axis", 1), first->view.rank);
	bool constant = true;

	for (size_t i = 0; i < tracer->node->n_input; i++)
		constant &= trace_input(tracer, i)->form == FORM_CONSTANT;
	if (trace_failed(tracer))
		return;
	if (constant)
		constant_concatenate(tracer, axis);
	else if (first->form == FORM_CONSTANT)
		prepend_token(tracer, axis);
	else if (!rejoin_colours(tracer, axis))
		join_channels(tracer, axis);
}
