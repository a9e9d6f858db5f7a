/* SPDX-License-Identifier: MIT */
/*
 * Steps that our own kernels do faster than oneDNN. The choice depends on shapes and the
 * instruction set alone, so that one machine always gives the same features. Any threads may
 * run one routine at once, each with its own scratch.
 */
#pragma once

#include "engine/plan/backend.h"

struct routine;

/* Leaves *@routine NULL for a step that is better done otherwise. On failure too, destroy it. */
int routine_create(struct routine **routine, size_t *scratch_size, const struct step *step,
		   struct error *err);
/* Returns as the run() of a backend does, but cannot fail. */
int routine_run(const struct routine *routine, const struct step *step,
		const struct operands *operands);
void routine_destroy(struct routine *routine);
