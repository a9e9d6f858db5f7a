/* SPDX-License-Identifier: MIT */
/* What the planner knows of a cluster, as it travels from the tuner to a command. */
#pragma once

#include "train/plan/planner.h"

/* NULL for want of memory. */
json_t *facts_pack(const struct plan_facts *facts);
json_t *facts_pack_store(const struct plan_store *store);

/* The request for them. With a split, the answer also has the planner's "candidates" for it. */
json_t *facts_request(const char *head, const struct recipe *recipe, enum compression compression,
		      const struct supposition *given);

/* On failure too, free its stores. */
int facts_unpack(struct plan_facts *facts, const json_t *packed, struct error *err);
