/* SPDX-License-Identifier: MIT */
/* "plan": what each way to train a head would cost. It runs here, or on the leading tuner. */
#pragma once

#include "ops/operation.h"
#include "train/plan/planner.h"
#include "train/train.h"

struct plan_request {
	const char *head;
	struct recipe recipe;
	enum compression compression;
	struct assumed_cluster assumed;
};

struct plan_result {
	struct plan plan; /* if no candidate is chosen, its "why" says why none fits */
	size_t stores; /* that it was made for */
	json_t *round; /* in a cluster: who took part, as in a job's result */
};

/* Its run() has this catalog for the only shard. */
extern const struct operation plan_operation;

/* The same on any hosts. What @result points to is in @memory. */
int plan_describe(struct plan_result *result, const struct plan_hosts *hosts,
		  const struct plan_request *request, struct memory_pool *memory,
		  struct error *err);

/*
 * Before a training: give @options a layout if they have a split, and a method too if they may have
 * @any_method. *@why gets the reason for the choice, if there was one to make.
 */
int plan_training(struct train_options *options, const struct plan_hosts *hosts, bool any_method,
		  const char **why, struct error *err);
