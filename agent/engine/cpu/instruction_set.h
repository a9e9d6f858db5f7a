/* SPDX-License-Identifier: MIT */
/* The limit that NDPIPE_CPU_ISA puts on the instructions of our filters and of oneDNN. */
#pragma once

#include "base/error.h"
#include "kernels/cpu/f32.h"

enum instructions {
	INSTRUCTIONS_SSE41,
	INSTRUCTIONS_AVX2,
	INSTRUCTIONS_ALL,
};

/* Returns an enum instructions, or a negative errno if the variable has an unknown value. */
int instructions_limit(struct error *err);

/* The widest kernels within @limit that this processor can run, or NULL. */
const struct f32_kernels *instructions_f32(enum instructions limit);
