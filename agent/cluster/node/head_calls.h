/* SPDX-License-Identifier: MIT */
/* The calls by which members train, fetch and publish versions. For agent/cluster/ alone. */
#pragma once

#include "cluster/head_update.h"
#include "ops/operation.h"

/* The leader sends the signed registry with each request, so that a round needs nothing of NATS. */
struct signed_registry {
	json_t *registry; /* NULL if none has been seen */
};

/*
 * Open a store's shard. It lasts as long as the link, and train/shard_table.c has its operations.
 */
struct open_request {
	json_t *registry;
	const char *head;
	size_t memory;
};

struct open_result {
	size_t examples;
	int last_version; /* the highest number that its catalog has given this head */
	struct digest serving; /* zero unless a version from the cluster serves there */
	json_t *head_state; /* as its heartbeat announces it, or NULL */

	/*
	 * The serving version's number, if this very catalog gave it examples and has not been
	 * repaired since; or 0. A backup from before that training, or a new catalog, gave it none.
	 */
	int intact_version;
};

/* Each operation of an open shard travels as this. Any may send an empty run of records. */
static inline struct operation shard_operation(const struct shard_op *op)
{
	return (struct operation){
		.name = op->name,
		.callers = ROLE_TUNER,
		.answerers = ROLE_STORE,
		.request = op->request,
		.record = op->part ?: &packed_type,
		.result = op->result,
	};
}

/* Store a new version. It serves only once the registry says so. */
struct offer_request {
	json_t *registry;
	struct digest digest;
	struct head_update update; /* for a store, without the suffix, which its shard has */
};

/* Follow the registry, and relabel. The request is a struct signed_registry. */
struct settle_result {
	uint64_t relabelled;
};

/* Fetch a version. The result is a struct head_update. */
struct update_request {
	const char *head;
	int version;
	int base; /* a version that the caller has, or 0 */
	struct digest base_digest;
	bool with_validation;
};

extern const struct operation open_operation, offer_operation, settle_operation, update_operation;

/* It has no request, and its result is a struct signed_registry. */
extern const struct operation registry_operation;

/* A store has the tuner compute a photo's features. */
extern const struct operation compute_operation;

extern const struct struct_type signed_registry_type;
