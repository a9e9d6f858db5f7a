/* SPDX-License-Identifier: MIT */
/*
 * A thread of the worker that labels whatever paths have been handed to it, a batch at a time.
 * The worker has one for news and one for scans, so a long scan never holds up a new photo.
 */
#pragma once

#include "base/thread.h"
#include "daemon/pacer.h"
#include "daemon/remote.h"
#include "label/pipeline.h"

/* What the lanes share. */
struct workplace {
	const struct agent_config *config;
	struct device device;
	struct remote remote;
	struct pacer pacer;
	const char *state;
	atomic_bool stop;
	atomic_bool stranded; /* the GPU is lost, and only a new process can have it again */
	_Atomic uint64_t computed, reused, deleted, bytes_read;

	pthread_mutex_t lock; /* guards the two below */
	struct shared_labeller *current;
	struct error last_error; /* empty once a batch has succeeded */
};

/* Load the model that the settings and the catalog lead to. Returns 1 if that is a new one. */
int workplace_refresh(struct workplace *workplace, struct catalog *catalog, struct error *err);
void workplace_release(struct workplace *workplace);

int workplace_threads(const struct workplace *workplace);

/* Sleep, unless it is stopped. */
void workplace_rest(const struct workplace *workplace, double seconds);

struct lane {
	struct workplace *workplace;
	bool scans;
	struct thread thread;
	_Atomic uint64_t batches; /* finished */
	atomic_bool busy;

	pthread_mutex_t lock; /* guards @waiting */
	pthread_cond_t has_work;
	struct word_list waiting[2]; /* paths, by whether they must be read whatever their stamps */
};

int lane_start(struct lane *lane, struct workplace *workplace, bool scans, struct error *err);

/* Returns false if the lane is too far behind to take it. */
bool lane_add(struct lane *lane, const char *path, bool reread);

/* After the workplace's stop is set. */
void lane_stop(struct lane *lane);
