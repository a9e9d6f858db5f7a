/* SPDX-License-Identifier: MIT */
/* The process that operations run in: an agent, or a command. An agent's is for any threads. */
#pragma once

#include <stdatomic.h>

#include "base/thread_pool.h"
#include "ingest/context.h"
#include "ops/query_cache.h"

struct node_host {
	/* A connection to the catalog. An agent's comes with the model that is in use. */
	int (*open_context)(struct node_host *host, struct catalog_context **ctx,
			    struct error *err);
	void (*close_context)(struct catalog_context *ctx);
	struct thread_pool pool;

	/* The rest is an agent's alone, and zero in a command. */

	/* Take up the catalog's default model now, if that has changed. */
	int (*follow_model)(struct node_host *host, struct error *err);

	/*
	 * Have the status say that @head is not trained because of @cause. With NULL, none waits.
	 */
	void (*note_wait)(struct node_host *host, const char *head, const struct error *cause);

	const atomic_bool *stop;
	struct decode_settings limits;
	size_t file_size_limit;
	int64_t retrain_after; /* changes to a head's taught labels; 0 for never */
	const _Atomic double *seconds_per_photo; /* as the backbone has lately run, or 0 */
	const _Atomic uint64_t *work; /* grows with each photo read and each piece computed */
	bool has_library;
	struct query_cache *query_cache;
};
