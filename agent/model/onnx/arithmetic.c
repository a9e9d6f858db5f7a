// SPDX-License-Identifier: MIT
/* Elementwise arithmetic, and the layers that exporters spell out with it. */
#include <string.h>

#include "model/onnx/tracer.h"

static bool same_elements(const struct value *a, const struct value *b)
{
	return a->node == b->node && a->view.offset == b->view.offset &&
		view_same_dims(&a->view, &b->view) &&
		view_walks(&a->view, b->view.loops, b->view.loop_count);
}

static struct value activate(struct tracer *tracer, struct value *in, enum operator_kind op,
			     enum curve curve)
{
	int axis = value_channel_axis(tracer, in), node = value_node(tracer, in, axis);

	node = op == OP_CURVE ? builder_curve(&tracer->builder, curve, node) :
				builder_activation(&tracer->builder, op, node);
	return value_of(tracer, node, &in->view, axis);
}

static void trace_curve(struct tracer *tracer, enum curve curve)
{
	trace_output(tracer, activate(tracer, trace_input(tracer, 0), OP_CURVE, curve));
}

void trace_relu(struct tracer *tracer)
{
	trace_output(tracer, activate(tracer, trace_input(tracer, 0), OP_RELU, 0));
}

void trace_gelu(struct tracer *tracer)
{
	if (!trace_text_is(tracer, "approximate", "none"))
		trace_fail(tracer, "the approximation with tanh is not supported");
	trace_output(tracer, activate(tracer, trace_input(tracer, 0), OP_GELU, 0));
}

void trace_sigmoid(struct tracer *tracer)
{
	trace_curve(tracer, CURVE_SIGMOID);
}

void trace_swish(struct tracer *tracer)
{
	if (trace_real(tracer, "alpha", 1) != 1)
		trace_fail(tracer, "an alpha other than 1 is not supported");
	trace_curve(tracer, CURVE_SILU);
}

void trace_hard_swish(struct tracer *tracer)
{
	trace_curve(tracer, CURVE_HARD_SWISH);
}

void trace_hard_sigmoid(struct tracer *tracer)
{
	if (!nearly(trace_real(tracer, "alpha", 0.2f), 1 / 6.0) ||
	    trace_real(tracer, "beta", 0.5f) != 0.5f)
		trace_fail(tracer, "only an alpha of 1/6 and a beta of 1/2 are supported");
	trace_curve(tracer, CURVE_HARD_SIGMOID);
}

static double bound(struct tracer *tracer, const char *name, size_t index, float none)
{
	if (trace_has_input(tracer, index))
		return constant_scalar(tracer, trace_input(tracer, index));
	return trace_real(tracer, name, none);
}

void trace_clip(struct tracer *tracer)
{
	double low = bound(tracer, "min", 1, -INFINITY), high = bound(tracer, "max", 2, INFINITY);

	if (low == 0 && high == 6)
		trace_curve(tracer, CURVE_RELU6);
	else if (low == 0 && high > 1e38)
		trace_relu(tracer);
	else
		trace_fail(tracer, "only the bounds of ReLU and ReLU6 are supported");
}

/* Pass the input on in the next @form of a spelled-out @layer. Fails unless it @fits there. */
static void advance_form(struct tracer *tracer, bool fits, enum form form, const char *layer)
{
	struct value value = *trace_input(tracer, 0);

	if (!fits)
		trace_fail(tracer, "it is supported only as part of %s", layer);
	value.form = form;
	value.epsilon = (float)value.shift;
	value.gain = 1;
	value.shift = 0;
	trace_output(tracer, value);
}

void trace_erf(struct tracer *tracer)
{
	const struct value *in = trace_input(tracer, 0);

	advance_form(tracer, in->form == FORM_PLAIN && nearly(in->gain, M_SQRT1_2) && !in->shift,
		     FORM_ERF, "a GELU");
}

void trace_pow(struct tracer *tracer)
{
	const struct value *in = trace_input(tracer, 0);

	if (in->form == FORM_CONSTANT)
		constant_calculate(tracer);
	else
		advance_form(tracer,
			     value_is(in, FORM_CENTRED) &&
				     constant_scalar(tracer, trace_input(tracer, 1)) == 2,
			     FORM_SQUARED, "a layer norm");
}

void trace_sqrt(struct tracer *tracer)
{
	const struct value *in = trace_input(tracer, 0);

	if (in->form == FORM_CONSTANT)
		constant_calculate(tracer);
	else
		advance_form(tracer, in->form == FORM_VARIANCE && in->gain == 1, FORM_DEVIATION,
			     "a layer norm");
}

static bool is_uniform(const double *numbers, int count)
{
	for (int i = 1; i < count; i++)
		if (numbers[i] != numbers[0])
			return false;
	return true;
}

/* Whether adding @constant to @value gives position embeddings to tokens that have none yet. */
static bool is_position_embedding(const struct tracer *tracer, const struct value *value,
				  const struct value *constant)
{
	const struct node *node = trace_node(tracer, value->node);
	const struct tensor *old = &node->parameters[PARAMETER_BIAS];

	if (!value_is(value, FORM_PLAIN) || node->op != OP_EMBED || !old->values ||
	    !view_is_dense(&value->view) || (size_t)view_count(&value->view) != old->count ||
	    (size_t)view_count(&constant->view) != old->count)
		return false;
	for (size_t i = 0; i < old->count; i++)
		if (old->values[i] != 0)
			return false;
	return true;
}

static struct value by_channel(struct tracer *tracer, char op, struct value *in,
			       const struct value *constant)
{
	int axis = value_channel_axis(tracer, in), node = value_node(tracer, in, axis);
	int own_axis = axis - (in->view.rank - constant->view.rank), count = in->view.dims[axis];
	double *numbers = trace_allocate(tracer, count * sizeof(*numbers));

	if (!trace_expect(tracer,
			  numbers && own_axis >= 0 && constant->view.dims[own_axis] == count &&
				  view_count(&constant->view) == count,
			  "'%s' must be one number, or one for each channel", constant->name))
		return *in;
	for (int c = 0; c < count; c++) {
		double number = constant->numbers[c];

		numbers[c] = op == '-' ? -number : op == '/' ? 1 / number : number;
	}
	node = op == '+' || op == '-' ? node_affine(tracer, node, NULL, numbers, 1) :
					node_affine(tracer, node, numbers, NULL, 1);
	return value_of(tracer, node, &in->view, axis);
}

static struct value with_constant(struct tracer *tracer, char op, struct value *in,
				  struct value *constant)
{
	struct view shape = in->view;
	struct value out = *in;
	const double *numbers;

	if (!trace_expect(tracer,
			  view_broadcast(&shape, &constant->view) &&
				  view_same_dims(&shape, &in->view),
			  "'%s' does not fit the shape of '%s'", constant->name, in->name) ||
	    !trace_spend(tracer, view_count(&constant->view)))
		return out;
	if (op == '+' && is_position_embedding(tracer, in, constant)) {
		struct node embed = *trace_node(tracer, in->node);

		embed.parameters[PARAMETER_BIAS] = constant_tensor(tracer, *constant);
		out.node = builder_append(&tracer->builder, &embed);
		return out;
	}
	numbers = constant_numbers(tracer, constant);
	if (!numbers || !view_count(&constant->view))
		return out;
	if (in->form == FORM_PADDED || !is_uniform(numbers, view_count(&constant->view)))
		return by_channel(tracer, op, in, constant);
	if (op == '+' || op == '-') {
		out.shift += op == '+' ? *numbers : -*numbers;
	} else {
		out.gain *= op == '*' ? *numbers : 1 / *numbers;
		out.shift *= op == '*' ? *numbers : 1 / *numbers;
	}
	return out;
}

/* Whether @x times @factor is a GELU, SiLU or hard swish of @x. If so, @out gets that. */
static bool match_activation(struct tracer *tracer, struct value *out, struct value *x,
			     const struct value *factor)
{
	const struct node *node = trace_node(tracer, factor->node);
	struct value source = *factor;

	if (factor->form == FORM_ERF && nearly(factor->shift, factor->gain) &&
	    x->form == FORM_PLAIN && !x->shift && same_elements(x, factor)) {
		source = *x;
		source.gain = 1;
		*out = activate(tracer, &source, OP_GELU, 0);
		out->gain = 2 * x->gain * factor->gain;
		return true;
	}
	source.node = node->inputs[0];
	if (node->op != OP_CURVE || !value_is(factor, FORM_PLAIN) || !value_is(x, FORM_PLAIN) ||
	    (node->curve != CURVE_SIGMOID && node->curve != CURVE_HARD_SIGMOID) ||
	    !same_elements(x, &source))
		return false;
	*out = activate(tracer, x, OP_CURVE,
			node->curve == CURVE_SIGMOID ? CURVE_SILU : CURVE_HARD_SWISH);
	return true;
}

/* A sum, or a product by channel. */
static struct value add_or_gate(struct tracer *tracer, char op, struct value *a, struct value *b)
{
	int axis = value_channel_axis(tracer, a), first = value_node(tracer, a, axis);
	int second = value_node(tracer, b, axis - (a->view.rank - b->view.rank));
	struct view shape = a->view;

	if (!view_broadcast(&shape, &b->view) || !view_same_dims(&shape, &a->view))
		trace_fail(tracer, "its inputs differ in shape");
	return value_of(tracer,
			op == '+' ? builder_add(&tracer->builder, first, second) :
				    builder_gate(&tracer->builder, first, second),
			&a->view, axis);
}

static struct value normalise(struct tracer *tracer, const struct value *centred, float epsilon)
{
	size_t channels = trace_node(tracer, centred->node)->shape.channels;
	struct tensor parameters[NODE_PARAMETERS] = { constant_fill(tracer, channels, 1, NULL),
						      constant_fill(tracer, channels, 0, NULL) };
	int node = builder_by_channel(&tracer->builder, OP_LAYER_NORM, centred->node, parameters,
				      epsilon);

	return value_of(tracer, node, &centred->view, centred->view.rank - 1);
}

static struct value with_activation(struct tracer *tracer, char op, struct value *a,
				    struct value *b)
{
	struct value out = *a;

	if (op == '-' && value_is(a, FORM_PLAIN) && value_is(b, FORM_MEAN) && same_elements(a, b))
		out.form = FORM_CENTRED;
	else if (op == '/' && value_is(a, FORM_CENTRED) && value_is(b, FORM_DEVIATION) &&
		 same_elements(a, b))
		out = normalise(tracer, a, b->epsilon);
	else if (op == '-' || op == '/')
		trace_fail(tracer,
			   "between activations, it is supported only as part of a layer norm");
	else if (op == '+' ||
		 !(match_activation(tracer, &out, a, b) || match_activation(tracer, &out, b, a)))
		out = view_count(&a->view) < view_count(&b->view) ? add_or_gate(tracer, op, b, a) :
								    add_or_gate(tracer, op, a, b);
	return out;
}

void trace_arithmetic(struct tracer *tracer)
{
	struct value *a = trace_input(tracer, 0), *b = trace_input(tracer, 1);
	char op = strstr("Add+ Sub- Mul* Div/", tracer->node->op_type)[3];

	if (a->form == FORM_CONSTANT && b->form == FORM_CONSTANT)
		constant_calculate(tracer);
	else if (b->form == FORM_CONSTANT)
		trace_output(tracer, with_constant(tracer, op, a, b));
	else if (a->form != FORM_CONSTANT)
		trace_output(tracer, with_activation(tracer, op, a, b));
	else if (op == '+' || op == '*')
		trace_output(tracer, with_constant(tracer, op, b, a));
	else
		trace_fail(tracer, "a constant is not supported as its first input");
}
