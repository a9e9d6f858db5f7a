/* SPDX-License-Identifier: MIT */
/*
 * What later steps need of each step's output, so that a backend may compute or store less. A
 * transformer's head reads only the first token, which makes most of the last block idle work,
 * and a stem's large output is often read by a max pool alone.
 */
#pragma once

#include "engine/plan/plan.h"

/* Set @first_only and @pool in the steps of @plan, which was made for @range. */
int plan_mark_needed_outputs(struct plan *plan, const struct graph *graph, struct block_range range,
			     struct error *err);
