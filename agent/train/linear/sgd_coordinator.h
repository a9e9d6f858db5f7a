/* SPDX-License-Identifier: MIT */
/*
 * The tuner's side of the "gradients" method, with bytes in and out. Each store has an SGD worker:
 *
 *	while (sgd_coordinator_send(SGD coordinator, &message, err) > 0)
 *		for each store, always in the same order:
 *			sgd_worker_answer(its SGD worker, message, &answer, err);
 *			sgd_coordinator_receive(SGD coordinator, answer, err);
 *
 * A store that joins or leaves means starting again. The seed and the stores' order decide the
 * weights. Memory does not grow with the number of stores. One thread at a time may call it.
 */
#pragma once

#include "train/compression/compress.h"

#define DEFAULT_COMPRESSION COMPRESSION_TOP_K

struct sgd_coordinator_settings {
	size_t class_count, feature_count;
	bool independent;
	uint64_t examples; /* in all stores; their weights should add up to about as much */
	uint64_t held_out; /* of those, the ones in first folds */
	enum compression compression;
	uint64_t seed;
};

struct sgd_coordinator;

int sgd_coordinator_create(struct sgd_coordinator **coordinator,
			   const struct sgd_coordinator_settings *settings, struct error *err);
/* Takes NULL. */
void sgd_coordinator_destroy(struct sgd_coordinator *coordinator);

/* Append the next message for all stores and return 1; or return 0, once the weights are ready. */
int sgd_coordinator_send(struct sgd_coordinator *coordinator, struct bytes *out, struct error *err);

/* One store's answer to it. One that is ERROR_MALFORMED changes nothing. */
int sgd_coordinator_receive(struct sgd_coordinator *coordinator, struct slice in,
			    struct error *err);

/*
 * For raw features, as [class][feature_count + 1] with the bias last; they last as long as the SGD
 * coordinator. The trial has not learned from held-out examples. If there are none, the two are
 * equal.
 */
const float *sgd_coordinator_trial(const struct sgd_coordinator *coordinator);
const float *sgd_coordinator_weights(const struct sgd_coordinator *coordinator);

/* The bytes of one store's gradient. They are the same in every step. */
size_t sgd_coordinator_payload(const struct sgd_coordinator *coordinator);

struct sgd_coordinator_forecast {
	size_t steps, set_ups; /* exchanges with a gradient, and before those */
	size_t up, down; /* one store's bytes in a step */
	size_t set_up_up, set_up_down; /* and at most, in all the set-up */
	/* By all stores in all steps, at 4 * classes * features operations each. */
	uint64_t visits;
	/* In a step and on one thread, in operations at a matrix product's pace. */
	double store_work; /* beside its visits */
	double tuner_work, hearing_work; /* the latter for each store */
};

/* The seed and the kind of head make no difference. */
struct sgd_coordinator_forecast
sgd_coordinator_predict(const struct sgd_coordinator_settings *settings);
