// SPDX-License-Identifier: MIT
#include "train/plan/facts.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/cpu/matrix.h"
#include "infer/split.h"
#include "train/options/recipe.h"

#define TIMED_SIDE 512
#define TIMED_SECONDS 0.015
#define TIMED_RUNS 3 /* the best counts, since an idle core wakes slowly */

#define DECODED_BYTES_PER_SECOND 1e8 /* by one thread */
#define NETWORK_EFFICIENCY 0.85

/* Probes grow until one takes this long, which outlasts bursts and TCP's slow start. */
#define PROBE_SECONDS 0.05
#define FIRST_PROBE (48 * KIB)
#define LAST_PROBE (12 * MIB)

#define USUAL_EXAMPLES 10000
#define USUAL_CLASSES 100
#define USUAL_PHOTO_BYTES 3e6
#define USUAL_LINK_BITS 1e10
#define USUAL_ROUND_TRIP 0.0005

static const struct struct_field store_fields[] = {
	FIELD_FLOAT(struct plan_store, examples, 0, 1e12),
	FIELD_FLOAT(struct plan_store, lacking, 0, 1e12),
	FIELD_FLOAT(struct plan_store, photo_bytes, 0, 1e19),
	FIELD_FLOAT(struct plan_store, seconds_per_photo, 0, 1e12),
	FIELD_FLOAT(struct plan_store, speed, 1, INFINITY),
	FIELD_FLOAT(struct plan_store, memory, 1, 1e18),
	FIELD_COUNT(struct plan_store, cached),
};
static const struct struct_type store_type = STRUCT_TYPE(struct plan_store, store_fields);

static const struct struct_field facts_fields[] = {
	FIELD_LIST(struct plan_facts, stores, store_count, &store_type),
	FIELD_COUNT(struct plan_facts, classes),
	FIELD_COUNT(struct plan_facts, features),
	FIELD_FLOAT(struct plan_facts, speed, 1, INFINITY),
	FIELD_FLOAT(struct plan_facts, seconds_per_photo, 0, INFINITY),
	FIELD_COUNT(struct plan_facts, threads),
	FIELD_FLOAT(struct plan_facts, link_bytes_per_second, 0, INFINITY),
	FIELD_FLOAT(struct plan_facts, round_trip, 0, INFINITY),
};
const struct struct_type plan_facts_type = STRUCT_TYPE(struct plan_facts, facts_fields);

static const struct struct_field assumed_fields[] = {
	FIELD_INT(struct assumed_cluster, stores, 0, PLAN_STORE_LIMIT),
	FIELD_INT(struct assumed_cluster, examples, 0, PLAN_EXAMPLE_LIMIT),
	FIELD_INT(struct assumed_cluster, classes, 0, CLASS_LIMIT),
	FIELD_INT(struct assumed_cluster, link_bits, 0, INT64_MAX),
	FIELD_INT(struct assumed_cluster, photo_size, 0, INT64_MAX),
	FIELD_BOOL(struct assumed_cluster, cold),
};
const struct struct_type assumed_cluster_type = STRUCT_TYPE(struct assumed_cluster, assumed_fields);

struct measure_request {
	int coding; /* of the caches to look for */
};

static const struct struct_field measure_fields[] = {
	FIELD_INT(struct measure_request, coding, 0, CODING_COUNT - 1),
};
static const struct struct_type measure_type = STRUCT_TYPE(struct measure_request, measure_fields);

struct probe_request {
	size_t size; /* of the result */
};

static const struct struct_field probe_fields[] = {
	FIELD_INT(struct probe_request, size, 0, LAST_PROBE),
};
static const struct struct_type probe_type = STRUCT_TYPE(struct probe_request, probe_fields);

struct timing {
	double deadline;
	_Atomic uint64_t products;
};

static int multiply_a_while(void *context, size_t index, int thread, struct error *err)
{
	float *values = calloc(2UL * TIMED_SIDE * TIMED_SIDE, sizeof(*values));
	struct matrix matrix = matrix_dense(values, TIMED_SIDE, TIMED_SIDE);
	struct timing *timing = context;
	int ret;

	if (!values)
		return error_memory(err);
	do {
		ret = matrix_multiply(values + (size_t)TIMED_SIDE * TIMED_SIDE, TIMED_SIDE, false,
				      1, matrix, matrix, err);
		timing->products++;
	} while (!ret && clock_seconds() < timing->deadline);
	free(values);
	return ret;
}

/* The first product of a process also has its code generated, and so is not timed. */
static int measure_speed(double *speed, const struct thread_pool *pool, struct error *err)
{
	int ret = multiply_a_while(&(struct timing){ 0 }, 0, 0, err);

	for (int i = 0; !ret && i < TIMED_RUNS; i++) {
		double start = clock_seconds();
		struct timing timing = { .deadline = start + TIMED_SECONDS };

		ret = thread_pool_run(pool, pool->threads, multiply_a_while, &timing, err);
		*speed = fmax(*speed,
			      2 * pow(TIMED_SIDE, 3) * (double)timing.products /
				      (clock_seconds() - start));
	}
	return ret;
}

/* For a host that has not timed its backbone yet. */
static double photo_seconds(const struct graph *graph, double bytes, double speed, int threads)
{
	return (double)graph_operation_count(graph, graph_backbone(graph)) /
		(NETWORK_EFFICIENCY * speed) +
		bytes / (DECODED_BYTES_PER_SECOND * threads);
}

static int measure(struct shard *shard, const void *request, void *result, struct error *err)
{
	int coding = ((const struct measure_request *)request)->coding;
	const struct model *model = shard->ctx->labeller->model;
	int end = graph_backbone(&model->graph).end;
	struct plan_store *store = result;
	size_t lacking;
	int ret = measure_speed(&store->speed, shard->pool, err);

	if (ret)
		return ret;
	ret = shard_survey(shard, &lacking, &store->photo_bytes, err);
	if (ret)
		return ret;
	store->examples = (double)shard->examples.count;
	store->lacking = (double)lacking;
	store->memory = (double)recipe_memory(0);
	store->seconds_per_photo = shard->seconds_per_photo ?:
		photo_seconds(&model->graph, store->photo_bytes, store->speed,
			      shard->pool->threads);

	/* A bottleneck's cache has no key until the bottleneck is fitted. */
	for (int back = 0; ret >= 0 && coding != CODING_BOTTLENECK && back < MIN(end, 32); back++) {
		struct split split = split_make(model, end - 1 - back, coding);
		struct backbone cache = { 0 };
		struct digest key;

		ret = split_key(&key, &split, err);
		if (!ret)
			ret = backbone_find(shard->ctx->catalog, &cache, &key, err);
		if (ret > 0 && 2 * (size_t)cache.slots > shard->examples.count)
			store->cached |= 1U << back;
	}
	return MIN(ret, 0);
}

const struct shard_op measure_op = {
	.name = "measure", .request = &measure_type, .result = &store_type, .run = measure
};

static int take_store(void *facts, size_t shard, const void *value, struct error *err)
{
	((struct plan_facts *)facts)->stores[shard] = *(const struct plan_store *)value;
	return 0;
}

int facts_measure_hosts(struct plan_facts *facts, const struct plan_hosts *hosts, int coding,
			struct memory_pool *memory, struct error *err)
{
	const struct labeller *labeller = hosts->ctx->labeller;
	struct measure_request request = { .coding = coding };
	struct shard_call call = {
		.op = &measure_op, .request = &request, .take = take_store, .context = facts
	};
	double examples = 0, bytes = 0;
	int ret = 0;

	facts->store_count = hosts->session->count;
	facts->stores = pool_calloc(memory, facts->store_count, sizeof(*facts->stores));
	if (!facts->stores)
		return error_memory(err);
	if (!hosts->session->local)
		ret = measure_speed(&facts->speed, hosts->pool, err);
	if (!ret)
		ret = session_call(hosts->session, &call, err);
	if (ret)
		return ret;
	if (hosts->session->local)
		facts->speed = facts->stores->speed;
	for (size_t i = 0; i < facts->store_count; i++) {
		facts->stores[i].copies = 1;
		facts->stores[i].is_tuner = i == hosts->tuner_shard;
		examples += facts->stores[i].examples;
		bytes += facts->stores[i].examples * facts->stores[i].photo_bytes;
	}
	facts->features = labeller->backbone.feature_count;
	facts->threads = hosts->pool->threads;
	facts->seconds_per_photo = hosts->seconds_per_photo ?:
		photo_seconds(&labeller->model->graph, bytes / fmax(examples, 1), facts->speed,
			      facts->threads);
	return 0;
}

static int probe(struct shard *shard, const void *request, void *result, struct error *err)
{
	struct slice *filler = &((struct packed *)result)->bytes;

	filler->size = ((const struct probe_request *)request)->size;
	filler->data = pool_calloc(&shard->result_memory, filler->size, 1);
	return 0;
}

const struct shard_op probe_op = {
	.name = "probe", .request = &probe_type, .result = &packed_type, .run = probe
};

static int time_probe(struct training_session *session, size_t size, double *seconds,
		      struct error *err)
{
	struct probe_request request = { .size = size / session->count };
	struct shard_call call = {
		.op = &probe_op, .request = &request, .most = size, .in_any_order = size
	};
	double start = clock_seconds();
	int ret = session_call(session, &call, err);

	*seconds = clock_seconds() - start;
	return ret;
}

int facts_measure_link(struct plan_facts *facts, struct training_session *session, double budget,
		       struct error *err)
{
	int ret = time_probe(session, 0, &facts->round_trip, err);
	double seconds = 0;

	for (size_t size = FIRST_PROBE; !ret && seconds < PROBE_SECONDS && size <= LAST_PROBE;
	     size *= 4) {
		ret = time_probe(session, size, &seconds, err);
		facts->link_bytes_per_second =
			(double)size / fmax(seconds - facts->round_trip, seconds / 2);
		if (4.0 * (double)size > budget)
			break;
	}
	return ret;
}

void facts_assume_usual(struct plan_facts *facts, const struct graph *graph,
			const struct assumed_cluster *assumed, bool has_split)
{
	struct plan_store *store = facts->stores;
	double seconds;

	store->examples = store->examples ?: USUAL_EXAMPLES;
	store->lacking = 0;
	store->photo_bytes = (double)assumed->photo_size ?: USUAL_PHOTO_BYTES;
	store->cached = has_split ? store->cached : 0;
	seconds = photo_seconds(graph, store->photo_bytes, facts->speed, facts->threads);
	if (assumed_cluster_is_given(assumed)) {
		facts->classes = facts->classes ?: USUAL_CLASSES;
		facts->link_bytes_per_second = USUAL_LINK_BITS / 8;
		facts->round_trip = USUAL_ROUND_TRIP;
		facts->seconds_per_photo = store->seconds_per_photo = seconds;
	} else {
		facts->seconds_per_photo = 0; /* on one machine, central is features */
		store->seconds_per_photo = has_split ? seconds : 0;
	}
}

void facts_assume(struct plan_facts *facts, const struct assumed_cluster *assumed)
{
	struct plan_store *store = facts->stores;

	*store = facts_mean_store(facts);
	facts->store_count = 1;
	if (assumed->stores)
		store->copies = (double)assumed->stores;
	if (assumed->examples) {
		store->lacking *= (double)assumed->examples / fmax(store->examples, 1);
		store->examples = (double)assumed->examples;
	}
	if (assumed->cold)
		store->lacking = store->examples;
	if (assumed->photo_size)
		store->photo_bytes = (double)assumed->photo_size;
	if (assumed->classes)
		facts->classes = assumed->classes;
	if (assumed->link_bits)
		facts->link_bytes_per_second = (double)assumed->link_bits / 8;
}

struct plan_store facts_mean_store(const struct plan_facts *facts)
{
	const struct plan_store *end = facts->stores + facts->store_count;
	struct plan_store mean = { 0 };

	for (const struct plan_store *store = facts->stores; store < end; store++)
		mean.copies += store->copies;
	for (const struct plan_store *store = facts->stores; store < end; store++) {
		double part = store->copies / mean.copies;

		mean.examples += part * store->examples;
		mean.lacking += part * store->lacking;
		mean.photo_bytes += part * store->photo_bytes;
		mean.seconds_per_photo += part * store->seconds_per_photo;
		mean.speed += part * store->speed;
		mean.memory += part * store->memory;
	}
	return mean;
}
