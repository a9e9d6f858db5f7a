// SPDX-License-Identifier: MIT
/*
 * What training a head would cost. Each solver's work is counted in operations of a matrix product,
 * whose speed is measured on every host. The constants say how much slower other kinds of work are,
 * and how often searches usually go round.
 */
#include <math.h>

#include "train/linear/sgd_coordinator.h"
#include "train/plan/cost.h"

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
#define SMALL_REQUESTS 25
#define CLOSING_SECONDS 0.1 /* for the key-value store, and for commits */

struct sizes {
	double stores, examples, classes, width, weights;
	double extraction; /* the seconds of the store that takes longest */
	double heaviest; /* likewise, for one operation on each of its examples */
	double slowest; /* a store's speed */
	double photo_bytes; /* in all */
	enum compression compression;
};

static struct sizes add_up(const struct plan_facts *facts, enum compression compression)
{
	struct sizes sizes = { .classes = (double)facts->classes,
			       .width = (double)facts->features + 1,
			       .slowest = INFINITY,
			       .compression = compression };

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

/* Of the requests about held-out examples. */
static double evaluation_bytes(const struct sizes *sizes)
{
	return sizes->stores * sizes->weights * (2 * WEIGHT_BYTES + 2 * PROTOTYPE_BYTES);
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
	double bytes = sizes->stores * values * sizeof(float) + evaluation_bytes(sizes);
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
	struct sgd_settings settings = { .class_count = facts->classes,
					 .feature_count = facts->features,
					 .examples = (uint64_t)sizes->examples,
					 .held_out =
						 (uint64_t)fmin(sizes->examples / FOLD_LIMIT, 5000),
					 .compression = sizes->compression };
	struct sgd_forecast cost = sgd_predict(&settings);
	double steps = (double)cost.steps;
	double each =
		steps * (double)(cost.up + cost.down) + (double)(cost.set_up_up + cost.set_up_down);
	double bytes = sizes->stores * each + evaluation_bytes(sizes);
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
				  .tuner_seconds = tuner };
}

struct forecast forecast_head(const struct plan_facts *facts, enum method method,
			      enum compression compression)
{
	static struct forecast (*const predict[])(const struct plan_facts *,
						  const struct sizes *) = {
		[METHOD_FEATURES] = predict_features,
		[METHOD_STATISTICS] = predict_statistics,
		[METHOD_GRADIENTS] = predict_gradients,
		[METHOD_CENTRAL] = predict_central,
	};
	struct sizes sizes = add_up(facts, compression);
	struct forecast forecast = predict[method](facts, &sizes);
	double update = sizes.stores * sizes.weights * (WEIGHT_BYTES + PROTOTYPE_BYTES);
	double closing = link_seconds(facts, update) + SMALL_REQUESTS * facts->round_trip;

	forecast.bytes += update;
	forecast.seconds += closing + CLOSING_SECONDS;
	forecast.tuner_seconds += closing;
	return forecast;
}
