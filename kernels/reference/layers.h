/* SPDX-License-Identifier: MIT */
/*
 * Each layer as its definition reads, with sums in double precision. Faster kernels are tested
 * against these. A @bias may be NULL.
 */
#pragma once

#include "kernels/shapes.h"

/* @weights are [output channel][input channel of the group][y][x], as in PyTorch. */
void reference_convolution(float *out, struct shape out_shape, const float *in,
			   struct shape in_shape, const float *weights, const float *bias,
			   struct window window, int groups);

/* Padding never counts in the maximum, and in the average only if @window says so. */
void reference_pool(float *out, struct shape out_shape, const float *in, struct shape in_shape,
		    struct window window, bool average);

void reference_batch_norm(float *out, const float *in, struct shape shape, const float *scale,
			  const float *bias, const float *mean, const float *variance,
			  float epsilon);
void reference_layer_norm(float *out, const float *in, struct shape shape, const float *scale,
			  const float *bias, float epsilon);
void reference_scale(float *out, const float *in, struct shape shape, const float *scale);
void reference_add(float *out, const float *a, const float *b, size_t count);
void reference_relu(float *out, const float *in, size_t count);
void reference_gelu(float *out, const float *in, size_t count);
void reference_curve(float *out, const float *in, size_t count, enum curve curve);
void reference_softmax(float *values, size_t count);

void reference_concatenate(float *out, struct shape shape, const float *a, int a_channels,
			   const float *b);
void reference_slice(float *out, struct shape shape, const float *in, int in_channels, int first);
void reference_shuffle(float *out, const float *in, struct shape shape, int groups);

/* Put any class token before the patches, and add each token's position. @shape is @out's. */
void reference_embed(float *out, struct shape shape, const float *patches, const float *token,
		     const float *positions);

/* @scratch holds one float a token. */
void reference_attention(float *out, const float *queries, const float *keys, const float *values,
			 struct shape shape, int heads, float *scratch);
