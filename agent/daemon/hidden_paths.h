/* SPDX-License-Identifier: MIT */
/*
 * The paths in the libraries that must not be shown, though their names do not tell: folders with
 * a cache's marker, and links that the agent will not follow. Only the watcher may be able to see
 * them, so the worker keeps the list that it last got. Any threads may call these.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/word_list.h"

struct hidden_paths {
	atomic_bool listed; /* at least once */
	pthread_mutex_t lock; /* guards @paths */
	struct word_list paths; /* in the order of strcmp() */
};

/* Takes over @paths. */
void hidden_paths_replace(struct hidden_paths *hidden, struct word_list *paths);
void hidden_paths_release(struct hidden_paths *hidden);

/* Whether @path is one of them, or lies within one that is below @root. */
bool hidden_paths_cover(struct hidden_paths *hidden, const char *root, const char *path);
