/* SPDX-License-Identifier: MIT */
/* The planner's state, and its models of time and memory. For this folder alone. */
#pragma once

#include "train/finetune/stage.h"
#include "train/plan/planner.h"

/* In seconds on the tuner. Those of several blocks add up. */
struct block_cost {
	double pass, example; /* forward and backward: for a micro-batch, and each example in it */
	double step; /* the optimizer's, and preparing the new weights */
	double send, add; /* of one message of gradients */
	double message_bytes;
};

struct planner {
	const struct plan_input *input;
	struct plan *plan;
	struct memory_pool *memory;
	const struct plan_facts *facts;
	const struct recipe *recipe;
	const struct model *model;
	bool alone; /* there is no network, and the one store is the tuner */

	/* With a split. */
	struct hyperparameters hyperparameters;
	struct block_cost *costs; /* by block; zero before @timed */
	int timed;
};

struct forecast {
	double bytes, seconds;
	double store_seconds; /* of work that more stores would share */
	double tuner_seconds; /* of work and traffic that they would not */
};

static inline double link_seconds(const struct plan_facts *facts, double bytes)
{
	const double with_headers = 1.05;

	return bytes * with_headers / facts->link_bytes_per_second;
}

/* Stores are numbered as the shards are. An assumed cluster has one, and its copies. */
static inline const struct plan_store *store_at(const struct plan_facts *facts, size_t shard)
{
	return &facts->stores[shard % facts->store_count];
}

/* head_cost.c: @method is below METHOD_PIPELINE. */
struct forecast forecast_head(const struct plan_facts *facts, enum method method,
			      enum compression compression);

/* block_timing.c: fill the costs from @block on, by training each block for a moment. */
int time_blocks(struct planner *planner, int block, struct error *err);

/* finetune_cost.c: the whole training; and a micro-batch's seconds at one stage, with travel. */
struct forecast forecast_finetuning(const struct planner *planner, enum method method,
				    const struct layout *layout);
double forecast_stage(const struct planner *planner, const struct layout *layout, int stage,
		      struct block_range range);

/* layout.c: give the later stages to the quickest stores. Returns how many stages there can be. */
int layout_choose_hosts(const struct planner *planner, struct layout *layout);

/*
 * Once the split and the hosts are set: divide the blocks, and find the largest micro-batch that
 * fits. Returns 1, or 0 if there are too few blocks.
 */
int layout_complete(const struct planner *planner, struct plan_candidate *candidate,
		    struct error *err);
