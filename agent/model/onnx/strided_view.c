// SPDX-License-Identifier: MIT
#include "model/onnx/strided_view.h"

#include <limits.h>
#include <string.h>

/* The loops, cut so that those of axis i are the ones from first[i] up to first[i + 1]. */
struct axes {
	struct loop loops[32];
	int first[VIEW_RANK + 1];
};

/* Add an innermost loop. It is merged with the last if it can be, so that views are canonical. */
static void add_loop(struct view *view, struct loop loop)
{
	struct loop *last = view->loop_count ? &view->loops[view->loop_count - 1] : NULL;

	if (loop.size < 2)
		return;
	if (last && last->stride == (int64_t)loop.size * loop.stride)
		*last = (struct loop){ .size = last->size * loop.size, .stride = loop.stride };
	else
		view->loops[view->loop_count++] = loop;
}

static void add_axis(struct view *view, const struct axes *axes, int axis)
{
	for (int i = axes->first[axis]; i < axes->first[axis + 1]; i++)
		add_loop(view, axes->loops[i]);
}

static bool find_axes(struct axes *axes, const struct view *view)
{
	struct loop rest = { .size = 1 };
	int count = 0, next = 0;

	if (!view_count(view))
		return false;
	for (int axis = 0; axis < view->rank; axis++) {
		axes->first[axis] = count;
		for (int left = view->dims[axis], size; left > 1; left /= size) {
			if (rest.size == 1)
				rest = view->loops[next++];
			size = MIN(left, rest.size);
			if (size < 2 || left % size || rest.size % size)
				return false;
			rest.size /= size;
			axes->loops[count++] =
				(struct loop){ .size = size, .stride = rest.size * rest.stride };
		}
	}
	axes->first[view->rank] = count;
	return true;
}

bool view_dense(struct view *view, int rank, const int *dims)
{
	struct view dense = { .rank = rank };
	int64_t bound = 1;

	if (rank > VIEW_RANK)
		return false;
	for (int i = 0; i < rank; i++) {
		bound *= MAX(dims[i], 1);
		if (dims[i] < 0 || bound > INT_MAX)
			return false;
		dense.dims[i] = dims[i];
	}
	add_loop(&dense, (struct loop){ .size = view_count(&dense), .stride = 1 });
	*view = dense;
	return true;
}

int view_count(const struct view *view)
{
	int count = 1;

	for (int i = 0; i < view->rank; i++)
		count *= view->dims[i];
	return count;
}

int view_locate(const struct view *view, int element)
{
	int at = view->offset;

	for (int i = view->loop_count - 1; i >= 0; element /= view->loops[i--].size)
		at += element % view->loops[i].size * view->loops[i].stride;
	return at;
}

bool view_walks(const struct view *view, const struct loop *loops, int count)
{
	struct view other = { 0 };

	for (int i = 0; i < count; i++)
		add_loop(&other, loops[i]);
	return view->loop_count == other.loop_count &&
		!memcmp(view->loops, other.loops, other.loop_count * sizeof(*loops));
}

bool view_is_dense(const struct view *view)
{
	return view_walks(view, &(struct loop){ .size = view_count(view), .stride = 1 }, 1);
}

bool view_same_dims(const struct view *a, const struct view *b)
{
	return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof(*a->dims));
}

bool view_reshape(struct view *view, int rank, const int *dims)
{
	struct view shape;

	if (!view_dense(&shape, rank, dims) || view_count(&shape) != view_count(view))
		return false;
	view->rank = rank;
	memcpy(view->dims, shape.dims, sizeof(view->dims));
	return true;
}

bool view_transpose(struct view *view, const int *order)
{
	struct view result = { .rank = view->rank, .offset = view->offset };
	unsigned int taken = 0;
	struct axes axes;

	if (!find_axes(&axes, view))
		return false;
	for (int i = 0; i < view->rank; i++) {
		if (order[i] < 0 || order[i] >= view->rank || taken >> order[i] & 1)
			return false;
		taken |= 1U << order[i];
		result.dims[i] = view->dims[order[i]];
		add_axis(&result, &axes, order[i]);
	}
	*view = result;
	return true;
}

bool view_move_axis(struct view *view, int from, int to)
{
	int order[VIEW_RANK] = { 0 };

	for (int i = 0, next = 0; i < view->rank; i++) {
		next += next == from;
		order[i] = i == to ? from : next++;
	}
	return from == to || view_transpose(view, order);
}

bool view_slice(struct view *view, int axis, int first, int count)
{
	struct loop *outer;
	struct axes axes;
	int inner;

	if (first < 0 || count < 0 || count > view->dims[axis] - first)
		return false;
	if (count == view->dims[axis])
		return true;
	if (!count) {
		view->dims[axis] = 0;
		return view_dense(view, view->rank, view->dims);
	}
	if (!find_axes(&axes, view))
		return false;
	outer = &axes.loops[axes.first[axis]];
	inner = view->dims[axis] / outer->size;
	if (first % inner || count % inner)
		return false;
	outer->size = count / inner;
	view->offset += first / inner * outer->stride;
	view->dims[axis] = count;
	view->loop_count = 0;
	for (int i = 0; i < view->rank; i++)
		add_axis(view, &axes, i);
	return true;
}

bool view_broadcast(struct view *view, const struct view *other)
{
	int rank = MAX(view->rank, other->rank), dims[VIEW_RANK];
	struct view result;
	struct axes axes;

	if (view_same_dims(view, other))
		return true;
	for (int i = 0; i < rank; i++) {
		int ours = i < rank - view->rank ? 1 : view->dims[i - rank + view->rank];
		int theirs = i < rank - other->rank ? 1 : other->dims[i - rank + other->rank];

		if (!theirs || (ours != theirs && ours != 1 && theirs != 1))
			return false;
		dims[i] = MAX(ours, theirs);
	}
	if (!find_axes(&axes, view) || !view_dense(&result, rank, dims))
		return false;
	result.offset = view->offset;
	result.loop_count = 0;
	for (int i = 0, axis = view->rank - rank; i < rank; i++, axis++) {
		if (axis >= 0 && view->dims[axis] > 1)
			add_axis(&result, &axes, axis);
		else
			add_loop(&result, (struct loop){ .size = dims[i], .stride = 0 });
	}
	*view = result;
	return true;
}
