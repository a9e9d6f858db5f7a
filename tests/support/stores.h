/* SPDX-License-Identifier: MIT */
/* For tests and fuzzers of the "gradients" method: generated examples, and damage to messages. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "kernels/cpu/vector.h"
#include "rpc/codec.h"
#include "tests/support/scratch.h"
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

		examples.targets[i] =
			(struct target){ .class = positive ? kind : 0, .negative = !positive };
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

/*
 * @how is a slice with a change of length, a place, and bits to flip from there on. The bytes end
 * up in memory of just their size, where a sanitizer sees any read beyond them.
 */
static inline void damage_bytes(struct bytes *bytes, const void *how)
{
	struct slice damage = *(const struct slice *)how;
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

#define STORES 4

/* Shards in this process, whose messages go through the codec. A turn is one call to them all. */
struct loopback {
	struct training_session session;
	struct shard shards[STORES];

	/* If set, it changes the request or the result of @spoilt_turn. */
	void (*spoil)(struct bytes *message, const void *how);
	const void *how;
	bool spoils_result;
	size_t spoilt_turn;
	size_t turn_limit; /* the call after so many fails with -ECANCELED; 0 for no limit */

	size_t turns; /* that have succeeded */
	bool shard_failed; /* the last failure was a shard's, and not the coordinator's */
	void (*watch)(const struct shard_call *call, const void *result); /* or NULL */
};

static inline int loopback_carry(struct loopback *loopback, bool is_result,
				 const struct struct_type *type, const void *value, void **copy,
				 struct memory_pool *memory, struct error *fault)
{
	struct bytes message = { 0 };

	codec_encode(&message, type, value);
	if (loopback->spoil && loopback->turns == loopback->spoilt_turn &&
	    loopback->spoils_result == is_result)
		loopback->spoil(&message, loopback->how);
	*copy = pool_calloc(memory, 1, type->size);
	require(*copy && pool_adopt(memory, message.data));
	return codec_decode(bytes_slice(&message), type, *copy, memory, fault);
}

static inline int loopback_call(struct training_session *session, size_t first, size_t count,
				const struct shard_call *call, struct error *fault)
{
	struct loopback *loopback = container_of(session, struct loopback, session);
	struct memory_pool memory = { 0 };
	int ret = 0;

	if (loopback->turn_limit && loopback->turns == loopback->turn_limit)
		return error_set(fault, -ECANCELED, "that is enough");
	for (size_t i = first; !ret && i < first + count; i++) {
		void *request, *result;

		ret = loopback_carry(loopback, false, call->op->request, call->request, &request,
				     &memory, fault);
		if (!ret)
			ret = shard_run(&loopback->shards[i], call->op, request, &result, fault);
		loopback->shard_failed = ret;
		if (!ret && loopback->watch)
			loopback->watch(call, result);
		if (!ret)
			ret = loopback_carry(loopback, true, call->op->result, result, &result,
					     &memory, fault);
		if (!ret && call->take)
			ret = call->take(call->context, i, result, fault);
	}
	loopback->turns += !ret;
	pool_release(&memory);
	return ret;
}

/* It borrows @stores. Returns the settings for training on them. */
static inline struct sgd_settings loopback_open(struct loopback *loopback,
						const struct examples *stores, size_t count,
						const struct thread_pool *pool)
{
	struct sgd_settings settings = {
		.class_count = stores->head.class_count,
		.feature_count = stores->feature_count,
		.independent = stores->head.independent,
	};

	loopback->session = (struct training_session){ .count = count, .call = loopback_call };
	for (size_t i = 0; i < count; i++) {
		loopback->shards[i] = (struct shard){ .pool = pool,
						      .state = SHARD_HELD_OUT,
						      .examples = stores[i] };
		settings.examples += stores[i].count;
		settings.held_out += stores[i].folds[0].end;
	}
	return settings;
}

static inline void loopback_close(struct loopback *loopback)
{
	for (size_t i = 0; i < loopback->session.count; i++) {
		pool_release(&loopback->shards[i].own_memory);
		pool_release(&loopback->shards[i].result_memory);
		bytes_release(&loopback->shards[i].packed);
	}
}

/*
 * Train a small head on one shard. The low two bits of @choice are the compression, and the next is
 * the kind of head.
 */
static inline int loopback_train(struct loopback *loopback, unsigned choice)
{
	static const struct thread_pool pool = { .threads = 1 };
	struct landscape landscape = { .class_count = 12,
				       .feature_count = 23,
				       .independent = choice & 4,
				       .spread = 1,
				       .scale = 1 };
	struct examples examples = draw_examples(&landscape, (struct span){ .end = 12 }, 16, 4, 1);
	struct sgd_settings settings = loopback_open(loopback, &examples, 1, &pool);
	float weights[2][12 * 24];
	struct fitted fit = { .weights = weights[0], .validation = weights[1] };
	struct error fault;
	int ret;

	settings.compression = choice & 3;
	ret = sgd_solve(&fit, &loopback->session, &settings, &fault);
	loopback_close(loopback);
	free_examples(&examples);
	return ret;
}

/*
 * For fuzzers. Two bytes of @in choose the settings and a turn, and the rest damages that turn's
 * message. The training is stopped once @turns have succeeded from there on.
 */
static inline int loopback_train_damaged(struct loopback *loopback, struct slice in, size_t turns)
{
	struct slice damage = { .data = in.data + 2, .size = in.size - 2 };
	int ret;

	loopback->spoil = damage_bytes;
	loopback->how = &damage;
	loopback->spoilt_turn = in.data[1] % 6;
	loopback->turn_limit = loopback->spoilt_turn + turns;
	ret = loopback_train(loopback, in.data[0]);
	loopback->how = NULL;
	require(loopback->turns >= loopback->spoilt_turn);
	return ret;
}
