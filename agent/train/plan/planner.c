// SPDX-License-Identifier: MIT
/*
 * Each solver's work is counted in operations of a matrix product, whose speed is measured on every
 * host. The constants say how much slower other kinds of work are, and how often searches usually
 * go round.
 */
#include "train/plan/planner.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/cpu/matrix.h"
#include "infer/split.h"
#include "train/linear/sgd_coordinator.h"

#define LAPACK_SLOWNESS 2.7
#define ERROR_SLOWNESS 11.0 /* of sums_error() */
#define STEP_SLOWNESS 2.2 /* of a minibatch's thin products, on threads that have just woken */
#define VALUE_OPERATIONS 250.0 /* to allocate, convert, pack and encrypt one number */
#define RIDGE_TRIES 3.3
#define LOGISTIC_TRIES 3.3
#define DESCENT_STEPS 8.0

#define FEATURE_BYTES 1.4
#define WEIGHT_BYTES 1.5
#define PROTOTYPE_BYTES 0.7
#define HEADER_SHARE 1.05
#define SMALL_QUESTIONS 25
#define CLOSING_SECONDS 0.1 /* for the key-value store, and for commits */
#define DECODED_BYTES_PER_SECOND 1e8 /* by one thread */
#define NETWORK_EFFICIENCY 0.85

/*
 * With fewer examples only features, which tests on every one of them, can tell how good a head is.
 */
#define FEWEST_FOR_ONE_FOLD 200

#define SLICE_EXAMPLES 64

#define TIMED_SIDE 512
#define TIMED_SECONDS 0.015
#define TIMED_RUNS 3 /* the best counts, since an idle core wakes slowly */

struct sizes {
	double stores, examples, classes, width, weights;
	double extraction; /* the seconds of the store that takes longest */
	double heaviest; /* likewise, for one operation on each of its examples */
	double slowest; /* a store's speed */
	double photo_bytes; /* in all */
};

static struct sizes add_up(const struct plan_facts *facts)
{
	struct sizes sizes = { .classes = (double)facts->class_count,
			       .width = (double)facts->feature_count + 1,
			       .slowest = INFINITY };

	sizes.weights = sizes.classes * sizes.width;
	for (const struct plan_store *store = facts->stores;
	     store < facts->stores + facts->store_count; store++) {
		sizes.stores += store->copies;
		sizes.examples += store->copies * store->examples;
		sizes.photo_bytes += store->copies * store->examples * store->photo_bytes;
		sizes.extraction =
			fmax(sizes.extraction, store->lacking * store->seconds_per_photo);
		sizes.heaviest = fmax(sizes.heaviest, store->examples / store->speed);
		sizes.slowest = fmin(sizes.slowest, store->speed);
	}
	return sizes;
}

static double solve_work(const struct sizes *sizes)
{
	return LAPACK_SLOWNESS * 2 * sizes->weights * sizes->width;
}

static double ridge_work(const struct sizes *sizes)
{
	return LAPACK_SLOWNESS * pow(sizes->width, 3) / 3 + solve_work(sizes);
}

static double sum_work(const struct sizes *sizes)
{
	return 1.3 * sizes->width * sizes->width; /* for one example */
}

/* Of fit_examples(), beside the sum of all examples. */
static double fit_work(const struct sizes *sizes)
{
	double examples = sizes->examples, fold = fmin(examples / FOLD_LIMIT, 5000);
	double folds = fmin(ceil(1000 / fold), FOLD_LIMIT);
	double descents = examples >= 30000 ? 1 : LOGISTIC_TRIES * folds + 1;
	double step = examples * (4 * sizes->weights + 40 * sizes->width) + solve_work(sizes);

	return folds * fold * sum_work(sizes) + (RIDGE_TRIES * folds + 1) * ridge_work(sizes) +
		descents * DESCENT_STEPS * step;
}

/* Of the questions about held-out examples. */
static double assessment_bytes(const struct sizes *sizes)
{
	return sizes->stores * sizes->weights * (2 * WEIGHT_BYTES + 2 * PROTOTYPE_BYTES);
}

static double link_seconds(const struct plan_facts *facts, double bytes)
{
	return bytes * HEADER_SHARE / facts->link_rate;
}

static struct forecast predict_features(const struct plan_facts *facts, const struct sizes *sizes)
{
	double bytes = sizes->examples * sizes->width * FEATURE_BYTES;
	double arriving =
		fmax(link_seconds(facts, bytes), sizes->examples * sum_work(sizes) / facts->speed);
	double fitting = fit_work(sizes) / facts->speed;
	double sending = sizes->extraction + sizes->heaviest * sizes->width * VALUE_OPERATIONS;

	return (struct forecast){ .bytes = bytes,
				  .seconds = fmax(sending, arriving) + fitting,
				  .store_seconds = sending,
				  .tuner_seconds = arriving + fitting };
}

static struct forecast predict_statistics(const struct plan_facts *facts, const struct sizes *sizes)
{
	double values = sizes->width * sizes->width + 2 * sizes->weights;
	double bytes = sizes->stores * values * sizeof(float) + assessment_bytes(sizes);
	double stores = sizes->extraction + sizes->heaviest * sum_work(sizes) +
		values * VALUE_OPERATIONS / sizes->slowest;
	double solving = (RIDGE_TRIES + 1) *
		(ridge_work(sizes) + ERROR_SLOWNESS * 2 * sizes->weights * sizes->width);
	double tuner = link_seconds(facts, bytes) +
		(solving + sizes->stores * values * VALUE_OPERATIONS) / facts->speed;

	return (struct forecast){ .bytes = bytes,
				  .seconds = stores + tuner,
				  .store_seconds = stores,
				  .tuner_seconds = tuner };
}

static struct forecast predict_gradients(const struct plan_facts *facts, const struct sizes *sizes)
{
	struct sgd_settings settings = { .class_count = facts->class_count,
					 .feature_count = facts->feature_count,
					 .examples = (uint64_t)sizes->examples,
					 .held_out =
						 (uint64_t)fmin(sizes->examples / FOLD_LIMIT, 5000),
					 .compression = facts->compression };
	struct sgd_forecast cost = sgd_predict(&settings);
	double steps = (double)cost.steps;
	double each =
		steps * (double)(cost.up + cost.down) + (double)(cost.set_up_up + cost.set_up_down);
	double bytes = sizes->stores * each + assessment_bytes(sizes);
	/* Answers come up the link while the later stores' messages are still going down. */
	double overlap = (sizes->stores - 1) * steps * (double)MIN(cost.up, cost.down);
	double visiting = (double)cost.visits / sizes->examples * sizes->heaviest *
		(4 * sizes->weights + 40 * sizes->width);
	double stores = sizes->extraction +
		STEP_SLOWNESS * (visiting + steps * cost.store_work / sizes->slowest);
	double stepping = steps * (cost.tuner_work + sizes->stores * cost.receiving_work);
	double tuner = link_seconds(facts, bytes - overlap) +
		STEP_SLOWNESS * stepping * facts->threads / facts->speed +
		steps * facts->round_trip;

	return (struct forecast){ .bytes = bytes,
				  .seconds = stores + tuner,
				  .store_seconds = stores,
				  .tuner_seconds = tuner };
}

static struct forecast predict_central(const struct plan_facts *facts, const struct sizes *sizes)
{
	double tuner = fmax(link_seconds(facts, sizes->photo_bytes),
			    sizes->examples * facts->seconds_per_photo) +
		(sizes->examples * sum_work(sizes) + fit_work(sizes)) / facts->speed;

	return (struct forecast){ .bytes = sizes->photo_bytes,
				  .seconds = tuner,
				  .store_seconds = 0,
				  .tuner_seconds = tuner };
}

struct forecast planner_predict(const struct plan_facts *facts, enum method method)
{
	static struct forecast (*const predict[])(const struct plan_facts *,
						  const struct sizes *) = {
		predict_features, predict_statistics, predict_gradients, predict_central
	};
	struct sizes sizes = add_up(facts);
	struct forecast forecast = predict[method](facts, &sizes);
	double update = sizes.stores * sizes.weights * (WEIGHT_BYTES + PROTOTYPE_BYTES);
	double closing = link_seconds(facts, update) + SMALL_QUESTIONS * facts->round_trip;

	forecast.bytes += update;
	forecast.seconds += closing + CLOSING_SECONDS;
	forecast.tuner_seconds += closing;
	return forecast;
}

struct plan_store planner_mean_store(const struct plan_facts *facts)
{
	struct plan_store mean = { .copies = add_up(facts).stores };

	for (const struct plan_store *store = facts->stores;
	     store < facts->stores + facts->store_count; store++) {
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

void planner_suppose(struct plan_facts *facts, const struct supposition *given)
{
	struct plan_store *store = facts->stores;

	*store = planner_mean_store(facts);
	facts->store_count = 1;
	if (given->stores)
		store->copies = (double)given->stores;
	if (given->examples) {
		store->lacking *= (double)given->examples / fmax(store->examples, 1);
		store->examples = (double)given->examples;
	}
	if (given->cold)
		store->lacking = store->examples;
	if (given->photo_size)
		store->photo_bytes = (double)given->photo_size;
	if (given->classes)
		facts->class_count = given->classes;
	if (given->link_bits)
		facts->link_rate = (double)given->link_bits / 8;
}

int planner_bottleneck(const struct plan_facts *facts, enum method method)
{
	struct plan_store mean = planner_mean_store(facts);
	struct plan_facts grown = *facts;

	grown.stores = &mean;
	grown.store_count = 1;
	for (int count = 1; count <= PLAN_STORE_LIMIT; count++) {
		struct forecast forecast;

		mean.copies = count;
		forecast = planner_predict(&grown, method);
		if (forecast.tuner_seconds > forecast.store_seconds)
			return count;
	}
	return 0;
}

enum method planner_choose(const struct plan_facts *facts, const char **why)
{
	enum method best = METHOD_FEATURES;

	*why = "with so few examples, it alone can tell how good the head is";
	if (add_up(facts).examples < FEWEST_FOR_ONE_FOLD)
		return best;
	*why = "it is predicted to be the quickest";
	for (enum method method = METHOD_STATISTICS; method <= METHOD_GRADIENTS; method++)
		if (planner_predict(facts, method).seconds < planner_predict(facts, best).seconds)
			best = method;
	return best;
}

int planner_slices(double examples, size_t stores)
{
	return (int)fmin(fmax(examples / (double)stores / SLICE_EXAMPLES, 2), 1 << 20);
}

struct timing {
	double deadline;
	_Atomic uint64_t products;
};

static int multiply_a_while(void *context, size_t index, int thread, struct error *err)
{
	float *values = calloc(2UL * TIMED_SIDE * TIMED_SIDE, sizeof(*values));
	struct matrix matrix = {
		.values = values, .rows = TIMED_SIDE, .columns = TIMED_SIDE, .stride = TIMED_SIDE
	};
	struct timing *timing = context;
	int ret = values ? 0 : error_memory(err);

	for (bool again = true; !ret && again; again = clock_seconds() < timing->deadline) {
		ret = matrix_multiply(values + (size_t)TIMED_SIDE * TIMED_SIDE, TIMED_SIDE, false,
				      1, matrix, matrix, err);
		timing->products++;
	}
	free(values);
	return ret;
}

/* The first product of a process also has its code generated. */
int planner_measure_speed(double *speed, const struct thread_pool *pool, struct error *err)
{
	int ret = multiply_a_while(&(struct timing){ 0 }, 0, 0, err);

	*speed = 0;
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

double planner_photo_seconds(double operations, double photo_bytes, double speed, int threads)
{
	return operations / (NETWORK_EFFICIENCY * speed) +
		photo_bytes / (DECODED_BYTES_PER_SECOND * threads);
}

int planner_survey(struct plan_store *store, struct shard *shard, int coding,
		   double seconds_per_photo, struct error *err)
{
	const struct graph *graph = &shard->ctx->labeller->model->graph;
	size_t lacking = 0;
	int ret;

	*store = (struct plan_store){ .copies = 1,
				      .examples = (double)shard->examples.count,
				      .memory = (double)recipe_memory(0) };
	ret = planner_measure_speed(&store->speed, shard->pool, err);
	if (!ret)
		ret = shard_survey(shard, &lacking, &store->photo_bytes, err);
	store->lacking = (double)lacking;
	store->seconds_per_photo = seconds_per_photo ?:
		planner_photo_seconds((double)graph_operation_count(graph, graph_backbone(graph)),
				      store->photo_bytes, store->speed, shard->pool->threads);
	if (ret)
		return ret;
	return planner_find_caches(shard, coding, &store->cached, err);
}

int planner_find_caches(struct shard *shard, int coding, uint32_t *cached, struct error *err)
{
	const struct model *model = shard->ctx->labeller->model;
	int end = graph_backbone(&model->graph).end, ret = 0;

	*cached = 0;
	for (int back = 0; ret >= 0 && coding != CODING_BOTTLENECK && back < MIN(end, 32); back++) {
		struct split split = split_make(model, end - 1 - back, coding);
		struct backbone cache = { 0 };
		struct digest key;

		ret = split_key(&key, &split, err);
		if (!ret)
			ret = backbone_find(shard->ctx->catalog, &cache, &key, err);
		if (ret > 0 && 2 * (size_t)cache.slots > shard->examples.count)
			*cached |= 1U << back;
	}
	return MIN(ret, 0);
}
