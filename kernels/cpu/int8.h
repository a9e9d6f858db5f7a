/* SPDX-License-Identifier: MIT */
/* 8-bit filters for x86. The code in int8/ is compiled once for each instruction set. */
#pragma once

#include "kernels/int8.h"

/* NULL if this processor lacks the instructions. */
const struct int8_kernels *int8_avx2(void);
const struct int8_kernels *int8_avx512(void);
const struct int8_kernels *int8_vnni(void);

/* As reference_pool(). The largest code stands for the largest value. */
void int8_max_pool(uint8_t *out, struct shape out_shape, const uint8_t *in, struct shape in_shape,
		   struct window window);

/*
 * Quantise each of @weights times its @steps, and return the scale. Runs of @taps weights meet
 * nearly equal inputs, so each carries the rounding error of the one before. @weights is
 * overwritten with the errors.
 */
float int8_round(int8_t *rounded, float *weights, const float *steps, size_t count, size_t taps);
