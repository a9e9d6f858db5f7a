/* SPDX-License-Identifier: MIT */
/* The planner's part for blocks before the head: it predicts each split and placement, and chooses one. */
#pragma once

#include "model/model.h"
#include "train/plan/block_timing.h"
#include "train/plan/planner.h"

struct candidate_plan {
	enum method method;
	struct layout layout;
	size_t memory; /* the least that the host needs that is worst off */
	bool fits;
	struct forecast forecast;
};

struct strategy {
	/* The caller's. With @alone there is no network, and the one store is the tuner. */
	const struct model *model;
	const struct recipe *recipe;
	const struct plan_facts *facts;
	const struct thread_pool *pool;
	int method; /* or -1 for any */
	bool alone;
	bool thorough; /* predict even if there is no choice to make */

	struct candidate_plan *candidates;
	size_t count;
	const struct candidate_plan *chosen;
	const char *why; /* NULL if there was no choice */

	struct block_cost *costs; /* by block, from @timed on */
	int timed;
};

/* If none fits it fails with ERROR_OVER_BUDGET, and still has its candidates. Either way, release. */
int strategy_choose(struct strategy *strategy, struct error *err);
void strategy_release(struct strategy *strategy);

/* Choose and release. *@plan gets a row for each of the "candidates", and "why" one is chosen or none. */
int strategy_advise(json_t **plan, struct strategy *strategy, struct error *err);

/* For agent/train/deep/. */
struct block_cost strategy_cost(const struct strategy *strategy, struct block_range range);
struct hyperparameters strategy_hyperparameters(const struct strategy *strategy);

/* The seconds that a micro-batch spends at a stage of a pipeline, and on its way there and back. */
double forecast_stage(const struct strategy *strategy, const struct layout *layout, int stage,
		      struct block_range range);
struct forecast forecast_candidate(const struct strategy *strategy,
				   const struct candidate_plan *candidate);
