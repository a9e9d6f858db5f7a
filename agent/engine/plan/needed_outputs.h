/* SPDX-License-Identifier: MIT */
/*
 * Finds how much of each step's output later steps need, so that a backend may compute or store
 * less. A transformer's head reads only the first token, so most of the last block can be skipped,
 * and a stem's large output is often read only by a max pool.
 */
#pragma once

#include "engine/plan/plan.h"

/* Set @first_only and @pool in the steps of @plan, which was made for @range. */
int plan_mark_needed_outputs(struct plan *plan, const struct graph *graph, struct block_range range,
			     struct error *err);
