/* SPDX-License-Identifier: MIT */
/*
 * The watcher: the part of the agent that keeps its privileges. It hears of changes, tells the
 * worker once they have settled, and opens and lists files for it. It never parses a photo.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "source/file/watcher/channel.h"
#include "source/file/watcher/libraries.h"

struct watcher {
	const struct watcher_config *config;
	int socket; /* to the worker */
	int module; /* or -1 */
	atomic_int pings; /* since the listening thread last moved */

	/* The listening thread's. */
	int fanotify; /* or -1 */
	struct volume *volumes;
	size_t volume_count;
	unsigned int methods;

	pthread_mutex_t lock; /* guards the changes */
	void *changes; /* by path, for tsearch() */
	struct change *first_change, **last_change;
	size_t change_count;
	int wake; /* an eventfd that tells the listening thread of a new change */
};

/* Start the threads, which run until the process exits. */
int watcher_start(struct watcher *watcher, struct error *err);

/* The rest is for the files of this folder. */
void *watcher_serve(void *watcher);
void watcher_notify(struct watcher *watcher, enum change_kind kind, const char *path);

/* Look at @path after @delay seconds. With @tagged, only if its tag is still stale then. */
void changes_add(struct watcher *watcher, const char *path, double delay, bool tagged);

/* Pass on the changes that are due. Returns the seconds until it should be called again, or -1. */
double changes_release(struct watcher *watcher);

/* Whether somebody has the file open for writing, and has changed it lately. */
bool changes_unsettled(const struct watcher *watcher, int fd);
