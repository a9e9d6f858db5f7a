/* SPDX-License-Identifier: MIT */
/*
 * The backward passes of layers that work on one position at a time, and those of their forward
 * passes that only training needs. @gradient is that of the layer's output. Other gradients and
 * sums are added to.
 */
#pragma once

#include "kernels/shapes.h"

/* Zero @gradient wherever a ReLU gave @out of zero. */
void cpu_relu_backward(float *gradient, const float *out, size_t count);
void cpu_gelu(float *out, const float *in, size_t count);
void cpu_gelu_backward(float *in_gradient, const float *gradient, const float *in, size_t count);
void cpu_curve_backward(float *in_gradient, const float *gradient, const float *in, size_t count,
			enum curve curve);

/* By channel: @out += @in * @gains, @sums += @in, and @sums += @a * @b. */
void cpu_add_gated(float *out, const float *in, const float *gains, struct shape shape);
void cpu_add_positions(float *sums, const float *in, struct shape shape);
void cpu_add_products(float *sums, const float *a, const float *b, struct shape shape);

/* @in_gradient may be NULL. */
void cpu_layer_norm_backward(float *in_gradient, float *scale_gradient, const float *gradient,
			     const float *in, struct shape shape, const float *scale,
			     float epsilon);

/* Turn the @gradient of a softmax's @out into @gain times that of its input. */
void cpu_softmax_backward(float *gradient, const float *out, size_t count, float gain);

/* Zero the values that are so small that products with them could be denormal, and slow. */
void cpu_flush_tiny(float *values, size_t count);
