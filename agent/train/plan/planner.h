/* SPDX-License-Identifier: MIT */
/*
 * The planner measures the hosts, predicts what each way to train would cost, and chooses one. A
 * way is a method, and with a split also a layout.
 */
#pragma once

#include "train/options/options.h"
#include "train/plan/facts.h"

#define ANY_METHOD (-1)

struct plan_input {
	struct plan_hosts hosts;
	size_t class_count;
	const struct recipe *recipe;
	enum compression compression;
	int method; /* with a split, the only one to consider; or ANY_METHOD */

	/* Set for "plan", which wants every figure. A training measures only what it must. */
	const struct assumed_cluster *assumed;
};

struct plan_candidate {
	enum method method;
	double bytes, seconds;
	bool fits, chosen;

	/* For a head: with so many stores the tuner takes longer than any of them; or 0. */
	int bottleneck_stores;

	/* With a split. */
	const char *split;
	struct layout layout;
	size_t memory; /* the least that is needed on the host that is worst off */
};

struct plan {
	struct plan_facts facts; /* with the assumptions */
	struct plan_candidate *candidates; /* none if there is no example to go by */
	size_t count;
	const char *why; /* the chosen one was chosen; NULL if there is no other */
};

/* @plan points into @memory. If nothing fits it is filled, and ERROR_OVER_BUDGET returned. */
int planner_run(struct plan *plan, const struct plan_input *input, struct memory_pool *memory,
		struct error *err);

/* NULL if there is none. */
const struct plan_candidate *plan_choice(const struct plan *plan);

/* For features: enough that the tuner has work soon, and few enough that each is worth summing. */
int planner_slices(double examples, size_t stores);
