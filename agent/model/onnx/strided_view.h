/* SPDX-License-Identifier: MIT */
/*
 * A strided view of an ONNX tensor, whose values lie elsewhere. Reshaping, transposing and slicing
 * change only the view, so equal tensors end up with equal views, whichever operators an exporter
 * chose. A function that returns false leaves a view that must not be used.
 */
#pragma once

#include "base/macros.h"

#define VIEW_RANK 8

struct view {
	int rank, dims[VIEW_RANK];

	/*
	 * The nested loops, outermost first, that visit the elements in ONNX's order. They need not
	 * match the axes. Each runs at least twice, so 32 are enough for any count that fits an
	 * int.
	 */
	struct loop {
		int size, stride;
	} loops[32];
	int loop_count, offset;
};

/* False for a shape that is negative or too large. */
bool view_dense(struct view *view, int rank, const int *dims);

int view_count(const struct view *view);
int view_locate(const struct view *view, int element);
bool view_is_dense(const struct view *view);
bool view_same_dims(const struct view *a, const struct view *b);

/* Whether the view visits the same elements as the @count @loops, ignoring its offset. */
bool view_walks(const struct view *view, const struct loop *loops, int count);

bool view_reshape(struct view *view, int rank, const int *dims);
bool view_transpose(struct view *view, const int *order);
bool view_move_axis(struct view *view, int from, int to);
bool view_slice(struct view *view, int axis, int first, int count);

/* Broadcast it with the shape of @other, by NumPy's rules. */
bool view_broadcast(struct view *view, const struct view *other);
