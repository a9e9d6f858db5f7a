/* SPDX-License-Identifier: MIT */
/* What lies under a sliding window: as the rows of a matrix, or pooled. Each has its transpose. */
#pragma once

#include "kernels/shapes.h"

/*
 * The matrix has a row for each output position of each example, and the columns [y][x][channel],
 * for the @channels of one group.
 */
struct windows {
	struct shape in, out;
	struct window window;
	size_t channels;
};

struct matrix_part {
	size_t row, rows, column, columns;
	size_t stride; /* of its copy */
};

/* @in starts at the group's first channel of the first example. */
void cpu_gather(const struct windows *windows, float *copy, const float *in,
		struct matrix_part part);
/* Adds each value of @copy to the place that it would be gathered from. */
void cpu_scatter(const struct windows *windows, float *in, const float *copy,
		 struct matrix_part part);

/* These take one example with all its channels, and add to @in_gradient. */
void cpu_max_pool(const struct windows *windows, float *out, const float *in);
/* Of equal values, the first gets the gradient. @scratch holds two floats a channel. */
void cpu_max_pool_backward(const struct windows *windows, float *in_gradient, const float *gradient,
			   const float *in, float *scratch);
void cpu_average_pool(const struct windows *windows, float *out, const float *in);
void cpu_average_pool_backward(const struct windows *windows, float *in_gradient,
			       const float *gradient);
