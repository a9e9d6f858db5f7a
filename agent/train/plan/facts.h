/* SPDX-License-Identifier: MIT */
/* What the planner knows of the hosts and their link: measured, or as a user describes them. */
#pragma once

#include "train/data/call_shards.h"

#define PLAN_STORE_LIMIT 10000
#define PLAN_EXAMPLE_LIMIT (1 << 28)

/* Speeds are in operations of a matrix product a second. */
struct plan_store {
	double copies; /* how many stores are like this one */
	double examples, lacking; /* the latter have no features yet */
	double photo_bytes, seconds_per_photo, speed;

	/* For fine-tuning. */
	double memory; /* its budget, if the recipe has none */
	uint32_t cached; /* bit n: the split n blocks before the last has most examples cached */
	bool is_tuner;
};

/* "plan --stats" prints these under their names. */
struct plan_facts {
	struct plan_store *stores; /* by shard; or one, and its copies */
	size_t store_count;
	size_t classes, features;
	double speed, seconds_per_photo; /* the tuner's */
	int threads; /* likewise */
	double link_bytes_per_second, round_trip; /* of the tuner's link, with all stores at once */
};

/* Each number that is 0 stays as it was measured. */
struct assumed_cluster {
	int64_t stores, examples, classes, link_bits, photo_size;
	bool cold; /* no example has features yet */
};

extern const struct struct_type plan_facts_type, assumed_cluster_type;

static inline bool assumed_cluster_is_given(const struct assumed_cluster *assumed)
{
	return assumed->stores || assumed->examples || assumed->classes || assumed->link_bits ||
		assumed->photo_size || assumed->cold;
}

/* The hosts of a training, whose shards have just been opened. */
struct plan_hosts {
	struct training_session *session;
	size_t tuner_shard; /* the one on the tuner's own host, or SIZE_MAX */

	/* The tuner's. */
	const struct catalog_context *ctx; /* with its model loaded */
	const struct thread_pool *pool;
	double seconds_per_photo; /* as the backbone has lately run, or 0 */
};

extern const struct shard_op measure_op, probe_op;

/* Fill all but the classes and the link. The stores work at once, as they would in a training. */
int facts_measure_hosts(struct plan_facts *facts, const struct plan_hosts *hosts, int coding,
			struct memory_pool *memory, struct error *err);

/* It sends about @budget bytes at most. */
int facts_measure_link(struct plan_facts *facts, struct training_session *session, double budget,
		       struct error *err);

/* For "plan" on one machine: take every host to be like this one, and the rest as is usual. */
void facts_assume_usual(struct plan_facts *facts, const struct graph *graph,
			const struct assumed_cluster *assumed, bool has_split);

/* The stores become so many copies of their mean. */
void facts_assume(struct plan_facts *facts, const struct assumed_cluster *assumed);

/* With as many copies as there are stores. */
struct plan_store facts_mean_store(const struct plan_facts *facts);
