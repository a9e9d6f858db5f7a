/* SPDX-License-Identifier: MIT */
/* 8-bit filters for x86. The code in narrow/ is written once, and compiled for each instruction set. */
#pragma once

#include "kernels/narrow.h"

/* NULL if this processor lacks the instructions. */
const struct narrow_kernels *narrow_avx2(void);
const struct narrow_kernels *narrow_avx512(void);
const struct narrow_kernels *narrow_vnni(void);

/* As reference_pool(). The largest code stands for the largest value. */
void narrow_max_pool(uint8_t *out, struct shape out_shape, const uint8_t *in, struct shape in_shape,
		     struct window window);

/*
 * Round each of @weights times its @steps to a multiple of the result. Runs of @taps weights meet nearly
 * equal inputs, so each takes on the rounding error of the one before. @weights is overwritten with the errors.
 */
float narrow_round(int8_t *rounded, float *weights, const float *steps, size_t count, size_t taps);
