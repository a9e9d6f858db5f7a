// SPDX-License-Identifier: MIT
/* Attention, as one operator or as two products around a softmax, and the classes' softmax. */
#include "model/onnx/tracer.h"

/* Turn [heads][tokens][depth], after any axes of length one, into [tokens][heads * depth]. */
static int merge_heads(struct tracer *tracer, struct value value, int *heads)
{
	struct view *view = &value.view;
	int tokens, depth;

	if (!trace_expect(tracer, view->rank >= 2 && view_count(view), "'%s' is not a matrix",
			  value.name))
		return 0;
	tokens = view->dims[view->rank - 2];
	depth = view->dims[view->rank - 1];
	*heads = view_count(view) / tokens / depth;
	if (!view_reshape(view, 3, (int[]){ *heads, tokens, depth }) ||
	    !view_move_axis(view, 0, 1) ||
	    !view_reshape(view, 2, (int[]){ tokens, *heads * depth }))
		trace_fail(tracer, "'%s' is not laid out as heads of attention", value.name);
	return value_node(tracer, &value, 1);
}

/* The scores of @queries against @keys, which have the same shape. */
static struct value trace_scores(struct tracer *tracer, struct value queries, struct value keys)
{
	struct value scores = { .form = FORM_SCORES, .gain = queries.gain * keys.gain };
	struct view shape = queries.view;

	if (!trace_expect(tracer,
			  shape.rank >= 2 && view_same_dims(&shape, &keys.view) && !queries.shift &&
				  !keys.shift,
			  "a product of activations is supported only as part of self-attention"))
		return scores;
	queries.gain = 1;
	keys.gain = 1;
	scores.node = merge_heads(tracer, queries, &scores.heads);
	scores.keys = merge_heads(tracer, keys, &scores.heads);
	shape.dims[shape.rank - 1] = shape.dims[shape.rank - 2];
	if (!view_dense(&scores.view, shape.rank, shape.dims))
		trace_fail(tracer, "it has too many tokens");
	return scores;
}

/* Our attention divides the scores by sqrt(depth). Any other factor is folded into the queries. */
static struct value trace_weights(struct tracer *tracer, struct value scores)
{
	int depth = builder_shape(&tracer->builder, scores.node).channels / MAX(scores.heads, 1);
	double rest = scores.gain * sqrt(depth);

	if (!nearly(rest, 1))
		scores.node = node_affine(tracer, scores.node, &rest, NULL, 0);
	scores.form = FORM_WEIGHTS;
	scores.gain = 1;
	scores.shift = 0;
	return scores;
}

static struct value trace_weighted_sum(struct tracer *tracer, const struct value *weights,
				       const struct value *values)
{
	struct value out = { .form = FORM_PLAIN, .gain = 1 };
	int heads = 0, node = merge_heads(tracer, *values, &heads);
	struct view shape = weights->view;

	if (!trace_expect(tracer, heads == weights->heads, "its inputs differ in heads"))
		return out;
	out.node = builder_attention(&tracer->builder, weights->node, weights->keys, node, heads);
	shape.dims[shape.rank - 1] = values->view.dims[values->view.rank - 1];
	if (!view_dense(&out.view, 3,
			(int[]){ shape.dims[shape.rank - 2], heads, shape.dims[shape.rank - 1] }) ||
	    !view_move_axis(&out.view, 1, 0) || !view_reshape(&out.view, shape.rank, shape.dims))
		trace_fail(tracer, "its result has an impossible shape");
	return out;
}

void trace_product(struct tracer *tracer)
{
	struct value *a = trace_input(tracer, 0), b = *trace_input(tracer, 1);
	int rank = b.view.rank;

	if (value_is(a, FORM_WEIGHTS))
		trace_output(tracer, trace_weighted_sum(tracer, a, &b));
	else if (trace_expect(tracer, rank >= 2 && view_move_axis(&b.view, rank - 1, rank - 2),
			      "'%s' is not a matrix", b.name))
		trace_output(tracer, trace_scores(tracer, *a, b));
}

void trace_softmax(struct tracer *tracer)
{
	struct value *in = trace_input(tracer, 0), out;
	int axis = trace_integer(tracer, "axis", tracer->opset < 13 ? 1 : -1);

	axis = trace_axis(tracer, axis, in->view.rank);
	if (in->form == FORM_SCORES && axis == in->view.rank - 1) {
		out = trace_weights(tracer, *in);
	} else {
		if (view_count(&in->view) != in->view.dims[axis])
			trace_fail(tracer,
				   "it is supported only in attention and over the classes");
		value_node(tracer, in, axis);
		out = *in;
		out.form = FORM_PROBABILITIES;
	}
	trace_output(tracer, out);
}

/* PyTorch guards against rows that a mask has emptied, even where there is no mask. */
void trace_is_nan(struct tracer *tracer)
{
	struct value value = *trace_input(tracer, 0);

	if (value.form != FORM_WEIGHTS)
		trace_fail(tracer, "it is supported only as part of attention");
	value.form = FORM_NAN_MASK;
	trace_output(tracer, value);
}

void trace_where(struct tracer *tracer)
{
	if (value_is(trace_input(tracer, 0), FORM_NAN_MASK))
		trace_output(tracer, *trace_input(tracer, 2));
	else
		constant_calculate(tracer);
}

/* A mask is boolean, where 1 keeps a score, or additive, where 0 does. */
static bool masks_nothing(struct tracer *tracer, struct value *mask)
{
	const double *numbers = constant_numbers(tracer, mask);

	if (!numbers || !trace_spend(tracer, view_count(&mask->view)))
		return false;
	for (int i = 0; i < view_count(&mask->view); i++)
		if (numbers[i] != mask->integer)
			return false;
	return true;
}

void trace_attention(struct tracer *tracer)
{
	struct value *queries = trace_input(tracer, 0), scores;

	for (size_t i = 3; i < tracer->node->n_input; i++)
		if (trace_has_input(tracer, i) &&
		    (i > 3 || !masks_nothing(tracer, trace_input(tracer, i))))
			trace_fail(tracer, "masks and caches are not supported");
	if (queries->view.rank != 4 || trace_integer(tracer, "is_causal", 0) ||
	    trace_real(tracer, "softcap", 0) != 0 ||
	    trace_integer(tracer, "left_window_size", -1) >= 0 ||
	    trace_integer(tracer, "right_window_size", -1) >= 0)
		trace_fail(tracer, "only plain attention, on inputs of four axes, is supported");
	scores = trace_scores(tracer, *queries, *trace_input(tracer, 1));
	if (trace_failed(tracer))
		return;
	scores.gain *= trace_real(tracer, "scale", 1 / sqrtf((float)queries->view.dims[3]));
	scores = trace_weights(tracer, scores);
	trace_output(tracer, trace_weighted_sum(tracer, &scores, trace_input(tracer, 2)));
}
