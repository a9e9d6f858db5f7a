/* SPDX-License-Identifier: MIT */
/* Attention for training, on one example. The backward pass computes the scores again. */
#pragma once

#include "kernels/cpu/multiply.h"

enum {
	ATTEND_QUERIES,
	ATTEND_KEYS,
	ATTEND_VALUES,
	ATTEND_INPUTS
};

struct attention_inputs {
	const struct f32_kernels *f32; /* or NULL */
	struct shape shape;
	int heads;
	const float *const *in; /* ATTEND_INPUTS of them */
	float *scratch;
};

/* In floats. */
size_t cpu_attend_scratch_size(struct shape shape, int heads);
void cpu_attend(const struct attention_inputs *attention, float *out);
/* Adds to those of @in_gradients that are not NULL. */
void cpu_attend_backward(const struct attention_inputs *attention,
			 float *const in_gradients[ATTEND_INPUTS], const float *gradient);
