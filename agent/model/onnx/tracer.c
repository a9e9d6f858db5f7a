// SPDX-License-Identifier: MIT
#include "model/onnx/tracer.h"

#include <limits.h>
#include <search.h>
#include <string.h>

#include "model/config/config.h"

#define ALLOCATION_COST 32 /* the bytes that any allocation takes beyond its size */

/*
 * Count @size bytes against a limit. A small file can ask for vast constants, so this bounds the
 * importer's time as well as its memory.
 */
bool trace_spend(struct tracer *tracer, size_t size)
{
	tracer->spent += size;
	return trace_expect(tracer, tracer->spent <= MODEL_HEADER_LIMIT,
			    "the values computed on loading are over the limit of %zu MiB",
			    MODEL_HEADER_LIMIT / MIB);
}

void *trace_allocate(struct tracer *tracer, size_t size)
{
	void *memory;

	if (!trace_spend(tracer, size + ALLOCATION_COST))
		return NULL;
	memory = pool_calloc(&tracer->pool, 1, size);
	return trace_expect(tracer, memory, "out of memory") ? memory : NULL;
}

static void keep(void *value)
{
}

void trace_release(struct tracer *tracer)
{
	tdestroy(tracer->values, keep);
	pool_release(&tracer->pool);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct value *)a)->name, ((const struct value *)b)->name);
}

void trace_define(struct tracer *tracer, const char *name, const struct value *value)
{
	struct value *copy = trace_allocate(tracer, sizeof(*copy)), **slot;

	if (!copy || !name || !*name)
		return;
	*copy = *value;
	copy->name = name;
	slot = tsearch(copy, &tracer->values, compare_names);
	if (trace_expect(tracer, slot, "out of memory") && *slot != copy)
		trace_fail(tracer, "there are two values called '%s'", name);
}

struct value *trace_find(struct tracer *tracer, const char *name)
{
	struct value **slot =
		tfind(&(struct value){ .name = name }, &tracer->values, compare_names);

	if (slot)
		return *slot;
	trace_fail(tracer, "it needs '%s', which no earlier node gives", name);
	return &tracer->nothing;
}

bool trace_has_input(const struct tracer *tracer, size_t index)
{
	return index < tracer->node->n_input && *tracer->node->input[index];
}

struct value *trace_input(struct tracer *tracer, size_t index)
{
	if (trace_has_input(tracer, index))
		return trace_find(tracer, tracer->node->input[index]);
	trace_fail(tracer, "its input %zu is missing", index + 1);
	return &tracer->nothing;
}

void trace_output(struct tracer *tracer, struct value value)
{
	if (tracer->node->n_output)
		trace_define(tracer, tracer->node->output[0], &value);
}

const Onnx__AttributeProto *trace_attribute(const struct tracer *tracer, const char *name)
{
	for (size_t i = 0; name && i < tracer->node->n_attribute; i++)
		if (!strcmp(tracer->node->attribute[i]->name ?: "", name))
			return tracer->node->attribute[i];
	return NULL;
}

/* Exporters write "to the end" as the largest int64_t. */
static int saturate(double number)
{
	return (int)fmax(fmin(number, INT_MAX), -INT_MAX);
}

int trace_integer(const struct tracer *tracer, const char *name, int fallback)
{
	const Onnx__AttributeProto *attribute = trace_attribute(tracer, name);

	return attribute ? saturate((double)attribute->i) : fallback;
}

float trace_real(const struct tracer *tracer, const char *name, float fallback)
{
	const Onnx__AttributeProto *attribute = trace_attribute(tracer, name);

	return attribute ? attribute->f : fallback;
}

bool trace_text_is(const struct tracer *tracer, const char *name, const char *usual)
{
	const Onnx__AttributeProto *attribute = trace_attribute(tracer, name);

	return !attribute ||
		(attribute->s.len == strlen(usual) &&
		 !memcmp(attribute->s.data, usual, attribute->s.len));
}

int trace_axis(struct tracer *tracer, int axis, int rank)
{
	if (!trace_expect(tracer, axis >= -rank && axis < rank, "there is no axis %d among %d",
			  axis, rank))
		return 0;
	return axis < 0 ? axis + rank : axis;
}

int trace_list(struct tracer *tracer, int list[VIEW_RANK], const char *name, size_t index)
{
	const Onnx__AttributeProto *attribute = trace_attribute(tracer, name);
	const double *numbers = NULL;
	size_t count;

	if (attribute) {
		count = attribute->n_ints;
	} else if (trace_has_input(tracer, index)) {
		numbers = constant_numbers(tracer, trace_input(tracer, index));
		count = numbers ? view_count(&trace_input(tracer, index)->view) : 0;
	} else {
		return -1;
	}
	if (!trace_expect(tracer, count <= VIEW_RANK, "it has more than %d axes", VIEW_RANK))
		return -1;
	for (size_t i = 0; i < count; i++)
		list[i] = saturate(attribute ? (double)attribute->ints[i] : numbers[i]);
	return (int)count;
}
