/* SPDX-License-Identifier: MIT */
/* Operations on rows of numbers. */
#pragma once

#include "kernels/shapes.h"

float cpu_dot(const float *a, const float *b, size_t count);
/* The same with numbers from 0 to 3: byte i of @codes has number i of each quarter, low first. */
float cpu_dot_two_bits(const float *values, const uint8_t *codes, size_t count);
/* Walsh and Hadamard's transform, unscaled. @count is a power of two, and the size of @scratch. */
void cpu_hadamard(float *values, float *scratch, size_t count);
/* Never quite zero, so that it can be divided by. */
float cpu_length(const float *values, size_t count);
/* @out += @gain * @in */
void cpu_add_scaled(float *out, const float *in, float gain, size_t count);
void cpu_softmax(float *values, size_t count);
void cpu_layer_norm(float *out, const float *in, struct shape shape, const float *scale,
		    const float *bias, float epsilon);
void cpu_curve(float *out, const float *in, size_t count, enum curve curve);
void cpu_scale(float *out, const float *in, struct shape shape, const float *scale);

/* Whether no value is infinite or NaN. */
bool cpu_all_finite(const float *values, size_t count);

/* For finite values; those too large for the format saturate. */
void cpu_to_half(half *out, const float *in, size_t count);
void cpu_from_half(float *out, const half *in, size_t count);
