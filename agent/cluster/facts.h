/* SPDX-License-Identifier: MIT */
/* What the planner knows of a cluster, as it travels from the tuner to a command. */
#pragma once

#include "train/planner.h"

/* NULL for want of memory. */
json_t *facts_pack(const struct plan_facts *facts);

/* On failure too, free its stores. */
int facts_unpack(struct plan_facts *facts, const json_t *packed, struct error *err);
