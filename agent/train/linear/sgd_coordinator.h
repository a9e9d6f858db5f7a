/* SPDX-License-Identifier: MIT */
/*
 * The solver's side of the "gradients" method for a head. The examples stay on their shards, which
 * exchange compressed gradients and steps with it. sgd_worker.h has the messages.
 */
#pragma once

#include "train/data/call_shards.h"
#include "train/linear/fit.h"
#include "train/linear/sgd_worker.h"

#define DEFAULT_COMPRESSION COMPRESSION_TOP_K

/* Fill @fit's two sets of weights, uncalibrated. If nothing is held out, the two are equal. */
int sgd_solve(struct fitted *fit, struct training_session *session,
	      const struct sgd_settings *settings, struct error *err);

struct sgd_forecast {
	size_t steps, set_ups; /* exchanges with a gradient, and before those */
	size_t up, down; /* one shard's bytes in a step */
	size_t set_up_up, set_up_down; /* and at most, in all the set-up */
	/* By all shards in all steps, at 4 * classes * features operations each. */
	uint64_t visits;
	/* In a step and on one thread, in operations at a matrix product's pace. */
	double store_work; /* beside its visits */
	double tuner_work, receiving_work; /* the latter for each shard */
};

/* The counts of exchanges, and @up, are exact. The seed and the kind of head make no difference. */
struct sgd_forecast sgd_predict(const struct sgd_settings *settings);
