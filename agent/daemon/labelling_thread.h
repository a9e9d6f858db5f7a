/* SPDX-License-Identifier: MIT */
/*
 * A thread of the worker that labels whatever paths have been handed to it, a batch at a time.
 * The worker has one for news and one for scans, so a long scan never holds up a new photo.
 */
#pragma once

#include "base/thread.h"
#include "daemon/agent_state.h"

struct labelling_thread {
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

int labelling_thread_start(struct labelling_thread *self, struct agent_state *agent_state,
			   bool scans, struct error *err);

/* Returns false if the thread is too far behind to take it. */
bool labelling_thread_add(struct labelling_thread *self, const char *path, bool reread);

/* Have it scan every library. */
void labelling_thread_scan(struct labelling_thread *self);

/* Have it list the hidden paths again, as it does before each scan. */
void labelling_thread_list_hidden(struct labelling_thread *self);

/* After the agent state's stop is set. */
void labelling_thread_stop(struct labelling_thread *self);
