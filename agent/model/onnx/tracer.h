/* SPDX-License-Identifier: MIT */
/*
 * The importer traces the ONNX graph: it runs it once, symbolically. Whatever does not depend on
 * the picture, such as arithmetic on shapes, is computed at once. The rest is described in terms of
 * our graph's nodes, which are added only when a layer needs its input.
 *
 * A node is never changed. A replacement is added, and blocks_divide() drops the nodes that nothing
 * reads. As in the builder, the first error sticks.
 */
#pragma once

#include <math.h>

#include "base/memory_pool.h"
#include "model/graph/builder.h"
#include "model/onnx/file.h"
#include "model/onnx/strided_view.h"

/*
 * How a value derives from x, the output of its node. ONNX spells some layers out as several
 * operators, and most forms are the intermediate results of those.
 */
enum form {
	FORM_CONSTANT, /* has no node */
	FORM_PLAIN, /* x */
	FORM_PADDED, /* x padded with zeros, which its view leaves out */
	FORM_ERF, /* erf(x / sqrt(2)) */
	FORM_MEAN, /* the mean of x over the channels */
	FORM_CENTRED, /* x minus that mean */
	FORM_SQUARED, /* the square of FORM_CENTRED */
	FORM_VARIANCE, /* the mean of FORM_SQUARED */
	FORM_DEVIATION, /* sqrt(variance + @epsilon) */
	FORM_SCORES, /* x times @keys, for each of @heads */
	FORM_WEIGHTS, /* the softmax of the scores */
	FORM_NAN_MASK, /* IsNaN of the weights, which is always false */
	FORM_PROBABILITIES, /* the softmax of x */
};

struct value {
	const char *name;
	enum form form;
	struct view view; /* into the node's output, or into a constant's values */

	int node;
	double gain, shift; /* the value is its form times @gain, plus @shift */
	int keys, heads, pad_y, pad_x;
	float epsilon;

	const double *numbers; /* of a constant; if NULL, they are still in @tensor */
	struct tensor tensor;
	bool integer;
};

struct tracer {
	struct builder builder;
	struct onnx *onnx;
	int64_t opset;
	const Onnx__NodeProto *node; /* the one being traced */
	void *values; /* a tree, by name */
	struct memory_pool pool;
	size_t spent; /* see trace_spend() */
	struct value nothing; /* what a missing input gives */
};

#define trace_fail(tracer, ...) builder_fail(&(tracer)->builder, __VA_ARGS__)

static inline bool trace_failed(const struct tracer *tracer)
{
	return tracer->builder.status;
}

/* Fail with a message unless @condition holds. Evaluates to whether all is still well. */
#define trace_expect(tracer, condition, ...) \
	((condition) ? !trace_failed(tracer) : (trace_fail(tracer, __VA_ARGS__), false))

/* Within the rounding of an exporter's constants. */
static inline bool nearly(double a, double b)
{
	return fabs(a - b) <= 1e-6 * fabs(b);
}

/* A bound of a slice, which may count from the end, or lie beyond either end. */
static inline int clamp_index(int index, int size)
{
	return index < 0 ? MAX(index + size, 0) : MIN(index, size);
}

static inline bool value_is(const struct value *value, enum form form)
{
	return value->form == form && nearly(value->gain, 1) && !value->shift;
}

static inline const struct node *trace_node(const struct tracer *tracer, int index)
{
	return &tracer->builder.graph->nodes[index];
}

/* tracer.c: the inputs, attributes and outputs of the node being traced. */
bool trace_spend(struct tracer *tracer, size_t size);
void *trace_allocate(struct tracer *tracer, size_t size); /* zeroed; freed by trace_release() */
void trace_release(struct tracer *tracer);
void trace_define(struct tracer *tracer, const char *name, const struct value *value);
struct value *trace_find(struct tracer *tracer, const char *name);
bool trace_has_input(const struct tracer *tracer, size_t index);
struct value *trace_input(struct tracer *tracer, size_t index);
void trace_output(struct tracer *tracer, struct value value);
const Onnx__AttributeProto *trace_attribute(const struct tracer *tracer, const char *name);
int trace_integer(const struct tracer *tracer, const char *name, int fallback);
float trace_real(const struct tracer *tracer, const char *name, float fallback);
bool trace_text_is(const struct tracer *tracer, const char *name, const char *usual);
int trace_axis(struct tracer *tracer, int axis, int rank); /* which may count from the end */

/* Later opsets take as input @index what earlier ones take as an attribute. -1 if neither. */
int trace_list(struct tracer *tracer, int list[VIEW_RANK], const char *name, size_t index);

/* constants.c */
struct value constant_read(struct tracer *tracer, const Onnx__TensorProto *proto);
const double *constant_numbers(struct tracer *tracer, struct value *value); /* in ONNX's order */
double constant_scalar(struct tracer *tracer, struct value *value);
struct tensor constant_tensor(struct tracer *tracer, struct value value);
struct tensor constant_fill(struct tracer *tracer, size_t count, float number, float **values);
void constant_calculate(struct tracer *tracer);
void constant_concatenate(struct tracer *tracer, int axis);
void constant_gather(struct tracer *tracer, int axis);
void constant_reverse(struct tracer *tracer); /* along its first axis */

/* values.c: between values and nodes. */
struct value value_of(struct tracer *tracer, int node, const struct view *like, int axis);
struct value value_of_image(struct tracer *tracer, int node);
int value_channel_axis(struct tracer *tracer, const struct value *value);
int value_node(struct tracer *tracer, struct value *value, int axis);
int value_image(struct tracer *tracer, struct value *value);
void value_emit_shuffle(struct tracer *tracer, struct value *value);
int node_affine(struct tracer *tracer, int node, const double *gains, const double *shifts,
		int stride);

/* Each traces one operator, or a few that are alike. */
typedef void operator_tracer(struct tracer *tracer);

/* constants.c */
operator_tracer trace_constant, trace_constant_of_shape, trace_shape, trace_cast;
/* layout.c */
operator_tracer trace_identity, trace_reshape, trace_flatten, trace_squeeze, trace_unsqueeze,
	trace_transpose, trace_expand, trace_slice, trace_split, trace_gather, trace_concat;
/* layers.c */
operator_tracer trace_conv, trace_pad, trace_pool, trace_global_pool, trace_reduce_mean,
	trace_batch_norm, trace_layer_norm, trace_gemm, trace_matmul;
/* arithmetic.c */
operator_tracer trace_arithmetic, trace_pow, trace_sqrt, trace_erf, trace_relu, trace_gelu,
	trace_clip, trace_sigmoid, trace_swish, trace_hard_sigmoid, trace_hard_swish;
/* attention.c */
operator_tracer trace_product, trace_softmax, trace_is_nan, trace_where, trace_attention;

/* split_into_blocks.c: keep what node @last needs, in blocks named after the nodes at @origins. */
int blocks_divide(struct graph *graph, int last, const Onnx__NodeProto **origins,
		  struct error *err);
