/* SPDX-License-Identifier: MIT */
/* What the worker's threads share: the settings, the device, the model and the counters. */
#pragma once

#include "daemon/config.h"
#include "daemon/cpu_and_read_limits.h"
#include "ingest/uploads.h"
#include "ops/node_host.h"
#include "source/file/watcher/client.h"

/* A batch keeps the model that it started with, while a later one may have moved on. */
struct shared_labeller {
	struct labeller *labeller;
	struct uploads *uploads; /* made for the first */
	int64_t adopted; /* of the catalog's default when it was loaded */
	int64_t awaited_photos; /* it stands in for int8 until the catalog has so many; or 0 */
	int users;
};

/* See photos_in_libraries.h. */
struct hidden_paths {
	atomic_bool listed; /* at least once */
	pthread_mutex_t lock; /* guards @paths */
	struct word_list paths; /* in the order of strcmp() */
};

struct agent_state {
	const struct agent_config *config;
	struct node_host host; /* its thread pool keeps to the limits, and is ended by @stop */
	struct query_cache query_cache;
	struct labelling_thread *scans;
	struct device device;
	struct watcher_client watcher;
	struct rate_limiter limiter;
	struct hidden_paths hidden;
	const char *state;
	atomic_bool stop;
	atomic_bool gpu_lost; /* the GPU is lost, and only a new process can have it again */
	atomic_bool failing; /* there is a @last_error */
	atomic_bool auto_training;
	atomic_int uploads; /* being labelled */
	_Atomic uint64_t computed, reused, deleted, bytes_read;
	_Atomic uint64_t work; /* grows with each photo read and each piece computed */
	_Atomic double seconds_per_photo; /* lately, or 0 */

	pthread_mutex_t loading; /* held while a model loads; the current one stays usable */
	pthread_mutex_t lock; /* guards the three below; changing @current takes both */
	struct shared_labeller *current;
	struct error last_error; /* empty once a batch has succeeded */
	struct error training_wait; /* what automatic training waits for, or empty */
};

/* Load the model that the settings and the catalog lead to. Returns 1 if that is a new one. */
int agent_state_refresh(struct agent_state *agent_state, struct catalog *catalog,
			struct error *err);
void agent_state_release(struct agent_state *agent_state);

int agent_state_threads(const struct agent_state *agent_state);

/* Sleep, unless it is stopped. */
void agent_state_rest(const struct agent_state *agent_state, double seconds);

/* The model that is in use, which stays loaded until it is returned. */
struct shared_labeller *agent_state_borrow_model(struct agent_state *agent_state);
void agent_state_return_model(struct agent_state *agent_state, struct shared_labeller *shared);

/* One that can read photos, but not label them. */
struct catalog_context agent_state_context(struct agent_state *agent_state, struct catalog *catalog,
					   const struct shared_labeller *shared);

/* At the calling thread's priority, and outside the agent's limits. */
int agent_state_label_upload(struct agent_state *agent_state, const struct upload *upload,
			     struct error *err);

/* As label_run(), with the agent's source, threads and limits in place of those in @options. */
int agent_state_label(struct agent_state *agent_state, struct catalog *catalog,
		      struct labeller *labeller, const struct label_options *options,
		      struct label_counts *counts, struct error *err);
