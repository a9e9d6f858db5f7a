/* SPDX-License-Identifier: MIT */
/*
 * The tuner's side of the "gradients" method, with bytes in and out. Each store has a learner:
 *
 *	while (stepper_speak(stepper, &message, err) > 0)
 *		for each store, always in the same order:
 *			learner_answer(its learner, message, &answer, err);
 *			stepper_hear(stepper, answer, err);
 *
 * A store that joins or leaves means starting again. The seed and the stores' order decide the
 * weights. Memory does not grow with the number of stores. One thread at a time may call it.
 */
#pragma once

#include "train/compress.h"

#define DEFAULT_COMPRESSION COMPRESSION_TOP_K

struct stepper_settings {
	size_t class_count, feature_count;
	bool independent;
	uint64_t examples; /* in all stores; their weights should add up to about as much */
	uint64_t held_out; /* of those, the ones in first folds */
	enum compression compression;
	uint64_t seed;
};

struct stepper;

int stepper_create(struct stepper **stepper, const struct stepper_settings *settings,
		   struct error *err);
/* Takes NULL. */
void stepper_destroy(struct stepper *stepper);

/* Append the next message for all stores and return 1; or return 0, once the weights are ready. */
int stepper_speak(struct stepper *stepper, struct bytes *out, struct error *err);

/* One store's answer to it. One that is ERROR_MALFORMED changes nothing. */
int stepper_hear(struct stepper *stepper, struct slice in, struct error *err);

/*
 * For raw features, as [class][feature_count + 1] with the bias last; they last as long as the
 * stepper. The trial has not learned from held-out examples. If there are none, the two are equal.
 */
const float *stepper_trial(const struct stepper *stepper);
const float *stepper_weights(const struct stepper *stepper);

/* The bytes of one store's gradient. They are the same in every step. */
size_t stepper_payload(const struct stepper *stepper);

struct stepper_forecast {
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
struct stepper_forecast stepper_predict(const struct stepper_settings *settings);
