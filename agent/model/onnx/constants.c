// SPDX-License-Identifier: MIT
/* Values that do not depend on the picture. Weights are read only if they are computed on. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "kernels/reference/half.h"
#include "model/onnx/tracer.h"

#define TYPE(name) ONNX__TENSOR_PROTO__DATA_TYPE__##name

static const struct type {
	int code;
	enum tensor_type weights;
	size_t size;
} types[] = {
	{ TYPE(FLOAT), TENSOR_F32, 4 },	    { TYPE(FLOAT16), TENSOR_F16, 2 },
	{ TYPE(BFLOAT16), TENSOR_BF16, 2 }, { TYPE(DOUBLE), TENSOR_OTHER, 8 },
	{ TYPE(INT64), TENSOR_OTHER, 8 },   { TYPE(INT32), TENSOR_OTHER, 4 },
	{ TYPE(BOOL), TENSOR_OTHER, 1 },
};

static const struct type *find_type(struct tracer *tracer, int code)
{
	const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(
		&onnx__tensor_proto__data_type__descriptor, code);

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (types[i].code == code)
			return &types[i];
	trace_fail(tracer, "the type %s is not supported: export the model without quantisation",
		   known ? known->name : "of its values");
	return types;
}

static bool is_integer(const struct type *type)
{
	return type->weights == TENSOR_OTHER && type->code != TYPE(DOUBLE);
}

static double *constant_make(struct tracer *tracer, struct value *value, int rank, const int *dims)
{
	double *numbers = NULL;

	*value = (struct value){ .form = FORM_CONSTANT };
	if (trace_expect(tracer, view_dense(&value->view, rank, dims), "its shape is impossible"))
		numbers = trace_allocate(tracer, view_count(&value->view) * sizeof(*numbers));
	value->numbers = numbers;
	return numbers;
}

static void read_raw(struct tracer *tracer, double *numbers, const struct tensor *place,
		     const struct type *type)
{
	uint8_t *bytes = trace_allocate(tracer, place->count * type->size);

	if (!bytes ||
	    !trace_expect(tracer,
			  !file_read_at(place->fd, bytes, place->count * type->size, place->offset),
			  "it cannot be read"))
		return;
	for (size_t i = 0; i < place->count; i++) {
		if (type->code == TYPE(DOUBLE))
			numbers[i] = ((double *)bytes)[i];
		else if (type->code == TYPE(INT64))
			numbers[i] = (double)((int64_t *)bytes)[i];
		else
			numbers[i] = type->code == TYPE(INT32) ? ((int32_t *)bytes)[i] : bytes[i];
	}
}

static void read_listed(double *numbers, size_t count, const Onnx__TensorProto *proto)
{
	for (size_t i = 0; i < count; i++) {
		if (proto->n_int64_data)
			numbers[i] = (double)proto->int64_data[i];
		else if (proto->n_double_data)
			numbers[i] = proto->double_data[i];
		else if (proto->data_type == TYPE(FLOAT16))
			numbers[i] = reference_from_half((half)proto->int32_data[i]);
		else
			numbers[i] = proto->int32_data[i];
	}
}

/* How many values the tensor lists in its message, as opposed to raw bytes in a file. */
static size_t count_listed(const Onnx__TensorProto *proto)
{
	if (proto->n_int64_data)
		return proto->n_int64_data;
	return proto->n_double_data ?: proto->n_int32_data;
}

struct value constant_read(struct tracer *tracer, const Onnx__TensorProto *proto)
{
	size_t listed = count_listed(proto);
	const struct type *type = find_type(tracer, proto->data_type);
	struct tensor place = { .name = proto->name ?: "of a constant", .type = type->weights };
	int rank = (int)MIN(proto->n_dims, VIEW_RANK + 1), dims[VIEW_RANK + 1];
	struct value value = { 0 };
	double *numbers;

	for (int i = 0; i < rank; i++)
		dims[i] = proto->dims[i] < 0 || proto->dims[i] > INT_MAX ? -1 : (int)proto->dims[i];
	if (!trace_expect(tracer, view_dense(&value.view, rank, dims), "its shape is impossible"))
		return value;
	place.count = view_count(&value.view);
	if (!listed)
		place.fd = onnx_locate(tracer->onnx, proto, place.count * type->size, &place.offset,
				       tracer->builder.err);
	else if (listed != place.count || type->code == TYPE(BFLOAT16))
		trace_fail(tracer, "its values do not fit its shape and type");
	if (place.fd < 0)
		tracer->builder.status = place.fd;
	value.tensor = place;
	if (!listed && place.count && type->weights != TENSOR_OTHER)
		return value;

	numbers = constant_make(tracer, &value, rank, dims);
	value.integer = is_integer(type);
	if (numbers && listed)
		read_listed(numbers, listed, proto);
	else if (numbers)
		read_raw(tracer, numbers, &place, type);
	return value;
}

static bool expect_constant(struct tracer *tracer, const struct value *value)
{
	return trace_expect(tracer, value->form == FORM_CONSTANT,
			    "'%s' depends on the picture, where only a constant is supported",
			    value->name);
}

const double *constant_numbers(struct tracer *tracer, struct value *value)
{
	struct value old = *value;
	float *loaded = NULL;
	double *numbers;

	if (!expect_constant(tracer, value))
		return NULL;
	if (old.numbers && !old.view.offset && view_is_dense(&old.view))
		return old.numbers;
	if (!old.numbers && trace_spend(tracer, old.tensor.count * sizeof(*loaded)))
		tracer->builder.status = tensor_load(&old.tensor, &loaded, tracer->builder.err);
	numbers = constant_make(tracer, value, old.view.rank, old.view.dims);
	value->name = old.name;
	value->integer = old.integer;
	for (int i = 0; numbers && (loaded || old.numbers) && i < view_count(&old.view); i++) {
		int at = view_locate(&old.view, i);

		numbers[i] = loaded ? loaded[at] : old.numbers[at];
	}
	free(loaded);
	return numbers;
}

double constant_scalar(struct tracer *tracer, struct value *value)
{
	const double *numbers = constant_numbers(tracer, value);

	if (!trace_expect(tracer, numbers && view_count(&value->view) == 1,
			  "'%s' must be one number", value->name))
		return 0;
	return *numbers;
}

struct tensor constant_fill(struct tracer *tracer, size_t count, float number, float **values)
{
	struct tensor tensor = { 0 };
	float *own = NULL;

	if (trace_spend(tracer, count * sizeof(float)))
		tensor = builder_own(&tracer->builder, count, &own);
	for (size_t i = 0; own && i < count; i++)
		own[i] = number;
	tensor.rank = 1;
	tensor.dims[0] = (int)count;
	if (values)
		*values = own;
	return tensor;
}

struct tensor constant_tensor(struct tracer *tracer, struct value value)
{
	const struct view *view = &value.view;
	struct tensor tensor = value.tensor;
	bool by_columns = view->rank == 2 && view->loop_count == 2 &&
		view->loops[0].size == view->dims[0] && view->loops[0].stride == 1 &&
		view->loops[1].stride;

	if (!expect_constant(tracer, &value) ||
	    !trace_expect(tracer, view->rank <= TENSOR_MAX_RANK && view_count(view),
			  "'%s' has the wrong shape", value.name))
		return (struct tensor){ 0 };
	if (!value.numbers && (by_columns || view_is_dense(view))) {
		tensor.offset += (off_t)(view->offset * tensor_type_size(tensor.type));
		tensor.column_stride = by_columns ? view->loops[1].stride : 0;
	} else {
		const double *numbers = constant_numbers(tracer, &value);
		float *values;

		tensor = constant_fill(tracer, view_count(view), 0, &values);
		for (size_t i = 0; values && numbers && i < tensor.count; i++)
			values[i] = (float)numbers[i];
	}
	tensor.rank = view->rank;
	tensor.count = view_count(view);
	memcpy(tensor.dims, view->dims, sizeof(tensor.dims));
	return tensor;
}

void trace_constant(struct tracer *tracer)
{
	const Onnx__AttributeProto *tensor = trace_attribute(tracer, "value");
	const Onnx__AttributeProto *list = trace_attribute(tracer, "value_ints");
	const Onnx__AttributeProto *integer = trace_attribute(tracer, "value_int");
	const Onnx__AttributeProto *real = trace_attribute(tracer, "value_float");
	struct value value = { 0 };
	double *numbers;

	if (tensor && tensor->t) {
		value = constant_read(tracer, tensor->t);
	} else if (list) {
		numbers = constant_make(tracer, &value, 1, &(int){ (int)list->n_ints });
		for (size_t i = 0; numbers && i < list->n_ints; i++)
			numbers[i] = (double)list->ints[i];
	} else if (trace_expect(tracer, integer || real, "its kind of value is not supported")) {
		numbers = constant_make(tracer, &value, 0, NULL);
		if (numbers)
			*numbers = integer ? (double)integer->i : real->f;
	}
	value.integer |= list || integer;
	trace_output(tracer, value);
}

void trace_constant_of_shape(struct tracer *tracer)
{
	const Onnx__AttributeProto *given = trace_attribute(tracer, "value");
	int dims[VIEW_RANK], rank = trace_list(tracer, dims, NULL, 0);
	struct value value, filler = { .name = "value" };
	double *numbers, number = 0;

	if (given && given->t) {
		filler = constant_read(tracer, given->t);
		filler.name = "value";
		number = constant_scalar(tracer, &filler);
	}
	numbers = constant_make(tracer, &value, MAX(rank, 0), dims);
	for (int i = 0; numbers && i < view_count(&value.view); i++)
		numbers[i] = number;
	value.integer = filler.integer;
	trace_output(tracer, value);
}

void trace_shape(struct tracer *tracer)
{
	const struct value *in = trace_input(tracer, 0);
	int rank = in->view.rank, first = clamp_index(trace_integer(tracer, "start", 0), rank);
	int count = MAX(clamp_index(trace_integer(tracer, "end", rank), rank) - first, 0);
	struct value value;
	double *numbers;

	if (in->form == FORM_PADDED)
		trace_fail(tracer, "the shape of a padded picture is not supported");
	numbers = constant_make(tracer, &value, 1, &count);
	for (int i = 0; numbers && i < count; i++)
		numbers[i] = in->view.dims[first + i];
	value.integer = true;
	trace_output(tracer, value);
}

void trace_cast(struct tracer *tracer)
{
	const struct type *type = find_type(tracer, trace_integer(tracer, "to", 0));
	struct value in = *trace_input(tracer, 0), out = in;

	if (is_integer(type)) {
		const double *from = constant_numbers(tracer, &in);
		double *to = constant_make(tracer, &out, in.view.rank, in.view.dims);

		for (int i = 0; from && to && i < view_count(&in.view); i++)
			to[i] = type->code == TYPE(BOOL) ? from[i] != 0 : trunc(from[i]);
	}
	out.integer = is_integer(type);
	trace_output(tracer, out);
}

enum calculation {
	ADD,
	SUB,
	MUL,
	DIV,
	MOD,
	POW,
	EQUAL,
	SQRT,
	WHERE,
	CALCULATIONS
};

static const struct {
	const char *name;
	int inputs;
} calculations[CALCULATIONS] = {
	[ADD] = { "Add", 2 },	  [SUB] = { "Sub", 2 },	  [MUL] = { "Mul", 2 },
	[DIV] = { "Div", 2 },	  [MOD] = { "Mod", 2 },	  [POW] = { "Pow", 2 },
	[EQUAL] = { "Equal", 2 }, [SQRT] = { "Sqrt", 1 }, [WHERE] = { "Where", 3 },
};

static double calculate(enum calculation calculation, const double x[3], bool truncates)
{
	switch (calculation) {
	case ADD:
		return x[0] + x[1];
	case SUB:
		return x[0] - x[1];
	case MUL:
		return x[0] * x[1];
	case DIV:
		return truncates ? trunc(x[0] / x[1]) : x[0] / x[1];
	case MOD:
		return truncates ? fmod(x[0], x[1]) : x[0] - floor(x[0] / x[1]) * x[1];
	case POW:
		return pow(x[0], x[1]);
	case EQUAL:
		return x[0] == x[1];
	case SQRT:
		return sqrt(x[0]);
	default:
		return x[0] != 0 ? x[1] : x[2];
	}
}

void constant_calculate(struct tracer *tracer)
{
	const double *terms[3] = { 0 };
	struct view views[3] = { 0 };
	enum calculation kind = 0;
	struct value result;
	double *numbers;
	bool truncates;
	int count;

	while (kind < WHERE && strcmp(calculations[kind].name, tracer->node->op_type) != 0)
		kind++;
	count = calculations[kind].inputs;
	for (int i = 0; i < count; i++) {
		terms[i] = constant_numbers(tracer, trace_input(tracer, i));
		views[i] = trace_input(tracer, i)->view;
	}
	for (int i = 0; i < count * count; i++)
		if (!trace_expect(tracer, view_broadcast(&views[i / count], &views[i % count]),
				  "its inputs differ in shape"))
			return;
	numbers = constant_make(tracer, &result, views->rank, views->dims);
	result.integer = trace_input(tracer, kind == WHERE)->integer;
	truncates = kind == MOD ? trace_integer(tracer, "fmod", 0) : result.integer;
	for (int at = 0; numbers && at < view_count(views); at++) {
		double x[3] = { 0 };

		for (int i = 0; i < count; i++)
			x[i] = terms[i][view_locate(&views[i], at)];
		numbers[at] = calculate(kind, x, truncates);
	}
	trace_output(tracer, result);
}

/* The number of elements in the axes from @axis on. */
static size_t span_from(const struct view *view, int axis)
{
	size_t span = 1;

	while (axis < view->rank)
		span *= view->dims[axis++];
	return span;
}

void constant_concatenate(struct tracer *tracer, int axis)
{
	struct view shape = trace_input(tracer, 0)->view;
	int64_t length = 0;
	struct value result;
	double *numbers;

	for (size_t i = 0; i < tracer->node->n_input; i++) {
		const struct view *part = &trace_input(tracer, i)->view;

		shape.dims[axis] = part->dims[axis];
		length += part->dims[axis];
		if (!view_same_dims(&shape, part))
			trace_fail(tracer, "its inputs differ in shape");
	}
	shape.dims[axis] = length > INT_MAX ? -1 : (int)length;
	numbers = constant_make(tracer, &result, shape.rank, shape.dims);
	for (size_t i = 0, start = 0; numbers && i < tracer->node->n_input; i++) {
		struct value *part = trace_input(tracer, i);
		const double *from = constant_numbers(tracer, part);
		size_t span = span_from(&part->view, axis), stride = span_from(&shape, axis);

		for (size_t at = 0; from && span && at < (size_t)view_count(&part->view); at++)
			numbers[at / span * stride + start + at % span] = from[at];
		start += span;
	}
	result.integer = trace_input(tracer, 0)->integer;
	trace_output(tracer, result);
}

/* Reverse the order of the rows. */
void constant_reverse(struct tracer *tracer)
{
	struct value *rows = trace_input(tracer, 0), result;
	const double *from = constant_numbers(tracer, rows);
	double *numbers = constant_make(tracer, &result, rows->view.rank, rows->view.dims);
	int count = view_count(&rows->view), length = count / MAX(rows->view.dims[0], 1);

	for (int i = 0; numbers && from && i < count; i++)
		numbers[i] = from[count - length - i / length * length + i % length];
	result.integer = rows->integer;
	trace_output(tracer, result);
}

/* Only a list of indices into a list is supported, which is how exporters rearrange a shape. */
void constant_gather(struct tracer *tracer, int axis)
{
	struct value *list = trace_input(tracer, 0), *indices = trace_input(tracer, 1), result;
	const double *from = constant_numbers(tracer, list),
		     *at = constant_numbers(tracer, indices);
	double *numbers = constant_make(tracer, &result, indices->view.rank, indices->view.dims);
	int count = list->view.dims[axis];

	for (int i = 0; numbers && from && at && i < view_count(&result.view); i++)
		if (trace_expect(tracer, list->view.rank == 1 && at[i] >= -count && at[i] < count,
				 "its indices are not supported"))
			numbers[i] = from[((int64_t)at[i] + count) % count];
	result.integer = list->integer;
	trace_output(tracer, result);
}
