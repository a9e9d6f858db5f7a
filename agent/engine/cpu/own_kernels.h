/* SPDX-License-Identifier: MIT */
/*
 * Chooses one of our own kernels for each step that they do faster than oneDNN. The choice depends
 * only on shapes and the instruction set, so one machine always gives the same features. Any
 * threads may run one kernel at once, each with its own scratch.
 */
#pragma once

#include "engine/plan/backend.h"

struct own_kernel;

/* Leaves *@own NULL if none of our kernels suits the step. On failure too, destroy it. */
int own_kernel_create(struct own_kernel **own, size_t *scratch_size, const struct step *step,
		      struct error *err);
/* Returns 1 if it also did the pool that follows, and else 0. */
int own_kernel_run(const struct own_kernel *own, const struct step *step,
		   const struct operands *operands);
void own_kernel_destroy(struct own_kernel *own);
