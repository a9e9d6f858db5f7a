/* SPDX-License-Identifier: MIT */
/*
 * A thread of the worker that labels whatever paths have been handed to it, a batch at a time.
 * The worker has one for news and one for scans, so a long scan never holds up a new photo.
 */
#pragma once

#include "base/thread.h"
#include "daemon/agent_state.h"

struct lane {
	struct agent_state *agent_state;
	bool scans;
	struct thread thread;
	_Atomic uint64_t batches; /* finished */
	atomic_bool busy;
	atomic_bool hidden_outdated; /* the hidden paths must be listed again */

	pthread_mutex_t lock; /* guards @waiting */
	pthread_cond_t has_work;
	struct word_list waiting[2]; /* paths, by whether they must be read whatever their stamps */

	/* What its own thread has put off. */
	struct word_list failed; /* paths whose errors may pass */
	double retry_time, retry_delay;
	bool has_unused_copies, scope_recorded, listing_failed;
	struct error deferred_error; /* the last that was logged */
};

int lane_start(struct lane *lane, struct agent_state *agent_state, bool scans, struct error *err);

/* Returns false if the lane is too far behind to take it. */
bool lane_add(struct lane *lane, const char *path, bool reread);

/* Have it scan every library. */
void lane_scan(struct lane *lane);

/* Have it list the hidden paths again, as it does before each scan. */
void lane_list_hidden(struct lane *lane);

/* After the agent state's stop is set. */
void lane_stop(struct lane *lane);
