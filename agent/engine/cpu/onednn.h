/* SPDX-License-Identifier: MIT */
/*
 * All use of oneDNN, whose versions 2 and 3 differ. Every call computes on the calling thread
 * alone, and any threads may run one primitive at once, each with its own scratch.
 */
#pragma once

#include "engine/plan/backend.h"
#include "engine/cpu/matrix.h"

struct primitive;

/* For a convolution, linear layer or pooling. On failure too, destroy *@primitive. */
int primitive_create(struct primitive **primitive, size_t *scratch_size, const struct step *step,
		     struct error *err);
int primitive_run(const struct primitive *primitive, const struct operands *operands,
		  struct error *err);
void primitive_destroy(struct primitive *primitive);

const char *onednn_describe(void);
