/* SPDX-License-Identifier: MIT */
/* For tests and fuzzers of the "gradients" method: generated examples, and damage to messages. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "kernels/cpu/vector.h"
#include "tests/support/scratch.h"
#include "train/linear/sgd_worker.h"
#include "train/linear/sgd_coordinator.h"

/* Each kind has a point, around which its features are drawn. A single class is kind 0 of two. */
struct landscape {
	size_t class_count, feature_count;
	bool independent;
	float spread; /* of the points, beside noise of 1 */
	float scale, mean;
	float glare; /* more noise, which all of a photo's features share */
};

static inline float draw_normal(unsigned short state[3])
{
	double radius = sqrt(-2 * log(1 - erand48(state)));

	return (float)(radius * cos(2 * M_PI * erand48(state)));
}

static inline void draw_features(half *out, const struct landscape *landscape, size_t kind,
				 unsigned short state[3])
{
	unsigned short point[3] = { 1, 7919 * kind, 104729 * kind };
	float glare = landscape->glare * draw_normal(state);

	for (size_t i = 0; i < landscape->feature_count; i++) {
		float value = landscape->spread * draw_normal(point) + draw_normal(state) + glare;

		value = landscape->scale * (value + landscape->mean);
		cpu_to_half(out + i, &value, 1);
	}
}

/* Examples take the kinds from @kinds in turn. The first @held_out are a fold. */
static inline struct examples draw_examples(const struct landscape *landscape, struct span kinds,
					    size_t count, size_t held_out, unsigned short seed)
{
	struct examples examples = { .feature_count = landscape->feature_count, .count = count };
	unsigned short state[3] = { 2, seed, seed };

	examples.head.class_count = landscape->class_count;
	examples.head.independent = landscape->independent;
	examples.folds[0].end = held_out;
	examples.fold_count = held_out > 0;
	examples.items = calloc(count + 1, sizeof(*examples.items));
	examples.targets = calloc(count + 1, sizeof(*examples.targets));
	examples.features = calloc(count * landscape->feature_count + 1, sizeof(half));
	require(examples.items && examples.targets && examples.features);
	for (size_t i = 0; i < count; i++) {
		size_t kind = kinds.first + i % (kinds.end - kinds.first);
		bool positive = kind < landscape->class_count;

		examples.targets[i] = (struct target){ positive ? kind : 0, !positive };
		examples.items[i] = (struct example){ .slot = i,
						      .weight = 1,
						      .first_target = i,
						      .target_count = 1,
						      .positives = positive };
		draw_features(examples.features + i * landscape->feature_count, landscape, kind,
			      state);
	}
	return examples;
}

static inline void free_examples(struct examples *examples)
{
	free(examples->items);
	free(examples->targets);
	free(examples->features);
}

/* An SGD coordinator and one SGD worker, with a message on its way in each direction. */
struct pair {
	struct examples examples;
	struct sgd_coordinator *coordinator;
	struct sgd_worker *sgd_worker;
	struct bytes message, answer;
	struct error err;
};

/* The low two bits of @choice are the compression, and the next is the kind of head. */
static inline void pair_start(struct pair *pair, unsigned choice)
{
	static const struct thread_pool pool = { 1 };
	struct landscape landscape = { 12, 23, choice & 4, 1, 1 };
	struct sgd_coordinator_settings settings = { 12, 23, choice & 4, 16, 4, choice & 3 };

	*pair = (struct pair){ draw_examples(&landscape, (struct span){ 0, 12 }, 16, 4, 1) };
	require(!sgd_coordinator_create(&pair->coordinator, &settings, &pair->err));
	require(!sgd_worker_create(&pair->sgd_worker, &pair->examples, &pool, &pair->err));
}

static inline void pair_release(struct pair *pair)
{
	sgd_worker_destroy(pair->sgd_worker);
	sgd_coordinator_destroy(pair->coordinator);
	free_examples(&pair->examples);
	bytes_release(&pair->message);
	bytes_release(&pair->answer);
}

static inline int pair_speak(struct pair *pair)
{
	pair->message.size = 0;
	return sgd_coordinator_send(pair->coordinator, &pair->message, &pair->err);
}

static inline int pair_answer(struct pair *pair)
{
	pair->answer.size = 0;
	return sgd_worker_answer(pair->sgd_worker, bytes_slice(&pair->message), &pair->answer,
				 &pair->err);
}

static inline int pair_hear(struct pair *pair)
{
	return sgd_coordinator_receive(pair->coordinator, bytes_slice(&pair->answer), &pair->err);
}

/* Stops with a message spoken and not yet answered. */
static inline void pair_advance(struct pair *pair, int turns)
{
	require(pair_speak(pair) == 1);
	for (int i = 0; i < turns; i++)
		require(!pair_answer(pair) && !pair_hear(pair) && pair_speak(pair) == 1);
}

/*
 * @damage has a change of length, a place, and bits to flip from there on. The bytes end up in
 * memory of just their size, where a sanitizer sees any read beyond them.
 */
static inline void damage_bytes(struct bytes *bytes, struct slice damage)
{
	struct bytes old = *bytes;
	uint16_t place = 0;
	int8_t change = 0;

	slice_take(&damage, &change, sizeof(change));
	slice_take(&damage, &place, sizeof(place));
	bytes->size = bytes->room = MAX((ssize_t)old.size + change, 1);
	bytes->data = calloc(bytes->size, 1);
	require(bytes->data);
	memcpy(bytes->data, old.data, MIN(old.size, bytes->size));
	for (size_t i = 0; i < damage.size; i++)
		bytes->data[(place + i) % bytes->size] ^= damage.data[i];
	free(old.data);
}
