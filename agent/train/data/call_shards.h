/* SPDX-License-Identifier: MIT */
/*
 * The shards of one training, as its solver sees them: one in this process, or one on each store
 * of a cluster. Several threads may call at once, each for a different shard.
 */
#pragma once

#include "train/data/shard.h"

/*
 * Takes one shard's result, or a part of it, which lasts until the taker returns. The takers of
 * one call run one at a time. ERROR_MALFORMED blames the shard, and any other error the solver.
 */
typedef int shard_taker(void *context, size_t shard, const void *value, struct error *err);

struct shard_call {
	const struct shard_op *op;
	const void *request;
	size_t most; /* bytes of bulk in one result or part; small fields need not be counted */
	shard_taker *take; /* NULL ignores the results */
	shard_taker *take_part; /* needed if the operation has parts */
	void *context;
	bool in_any_order; /* take results as they come, and not in the order of the shards */
};

struct training_session {
	size_t count;
	struct shard *local; /* if the only shard is in this process */

	/*
	 * For remote shards: send the request to @count of them from @first on, and then take their
	 * results. A failure also ends every other call in progress.
	 */
	int (*call)(struct training_session *session, size_t first, size_t count,
		    const struct shard_call *call, struct error *err);
};

/* Run an operation on every shard at once, or on one. */
int session_call(struct training_session *session, const struct shard_call *call,
		 struct error *err);
int session_call_one(struct training_session *session, size_t shard, const struct shard_call *call,
		     struct error *err);
