/* SPDX-License-Identifier: MIT */
/* Choosing which activations to keep, to recompute and to spill to disk. */
#pragma once

#include "engine/backward/schedule.h"

/*
 * Change a new @schedule to the cheapest that is found within @limit floats, and place its buffers.
 * If there is none, its @memory_size ends up as the lowest limit that would have done.
 */
int retentions_choose(struct schedule *schedule, size_t limit, bool may_spill, struct error *err);
