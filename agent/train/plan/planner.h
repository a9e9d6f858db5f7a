/* SPDX-License-Identifier: MIT */
/* Predicting what each method of training would cost on a cluster, and choosing one. */
#pragma once

#include "train/plan/assumed_cluster.h"
#include "train/train.h"

/* Speeds are in operations of a matrix product, or in bytes, a second. */
struct plan_store {
	double copies; /* of such a store */
	double examples, lacking; /* the latter have no features yet */
	double photo_bytes, seconds_per_photo, speed;

	/* For training blocks before the head. */
	double memory; /* its budget, if the recipe has none */
	uint32_t cached; /* see planner_find_caches() */
	bool is_tuner;
};

struct plan_facts {
	struct plan_store *stores;
	size_t store_count;
	size_t class_count, feature_count;
	double speed, seconds_per_photo; /* the tuner's */
	int threads; /* likewise */
	double link_rate, round_trip; /* of the tuner's link, with all stores at once */
	enum compression compression;
};

struct forecast {
	double bytes, seconds;
	double store_seconds; /* of work that more stores share */
	double tuner_seconds; /* of work and traffic that they do not */
};

/* The stores become so many copies of their mean. */
void planner_suppose(struct plan_facts *facts, const struct supposition *given);

/* Measure a share that is open. Its host's @seconds_per_photo is predicted, if that is 0. */
int planner_survey(struct plan_store *store, struct shard *shard, int coding,
		   double seconds_per_photo, struct error *err);

/* With as many copies as there are stores. */
struct plan_store planner_mean_store(const struct plan_facts *facts);

/* These are for the head alone, so @method is below METHOD_PIPELINE. */
struct forecast planner_predict(const struct plan_facts *facts, enum method method);

/*
 * With so many stores like these the tuner takes longer than any of them; 0 if not within the
 * limit.
 */
int planner_bottleneck(const struct plan_facts *facts, enum method method);

/* The quickest that keeps photos on their stores. *@why gets a phrase. */
enum method planner_choose(const struct plan_facts *facts, const char **why);

/* For features: enough that the tuner has work soon, and few enough that each is worth summing. */
int planner_slices(double examples, size_t stores);

/* How fast @pool multiplies matrices just now. It takes some tens of milliseconds. */
int planner_measure_speed(double *speed, const struct thread_pool *pool, struct error *err);

/* For a host that has not yet timed itself: from the backbone's @operations for one photo. */
double planner_photo_seconds(double operations, double photo_bytes, double speed, int threads);

/* Bit n is set if the split n blocks before the last seems to have the examples cached. */
int planner_find_caches(struct shard *shard, int coding, uint32_t *cached, struct error *err);
