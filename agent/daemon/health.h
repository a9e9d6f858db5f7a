/* SPDX-License-Identifier: MIT */
/*
 * A thread of the worker that waits for nothing else, and so can say what the others wait for. Each
 * second it checks the database's file, the watcher and the main thread. It also takes SIGTERM and
 * SIGINT: it sets the agent state's stop at once, and ends the process if stopping takes too long.
 * Any threads may call the last two functions; the rest are for the main thread.
 */
#pragma once

#include <sys/stat.h>

#include "base/thread.h"
#include "daemon/agent_state.h"

/* Starts zeroed. */
struct monitor {
	struct agent_state *agent_state;
	struct thread thread;
	int stop_event; /* an eventfd that is readable once a signal has come */
	int signals, quit_event;
	char database[PATH_MAX];
	atomic_bool troubled, watcher_silent;
	_Atomic double checked_at;

	/* Its own thread's. Seconds are counted, so that the host's sleep adds none. */
	int ping; /* the socket for the watcher's answer, or an error */
	int watcher_seconds, listener_seconds, stop_seconds;

	pthread_mutex_t lock; /* guards the rest */
	struct stat opened; /* the database as the worker opened it; zero until then */
	const char *awaited; /* by the main thread, or NULL */
	int awaited_seconds, awaited_limit;
	struct error catalog_error, trouble; /* empty if there is none */
};

/* On failure too, call monitor_stop(). */
int monitor_start(struct monitor *monitor, struct agent_state *agent_state, struct error *err);
void monitor_stop(struct monitor *monitor);

/* The catalog is open. From now on its database must stay the same file. */
int monitor_note_database(struct monitor *monitor, struct error *err);

/* Open the catalog afresh as each batch of photos does, and read from it. */
void monitor_probe_catalog(struct monitor *monitor);

/* The main thread now waits for @what, a static string or NULL, which is a fault after @seconds. */
void monitor_await(struct monitor *monitor, const char *what, int seconds);

/* It never waits. */
bool monitor_is_healthy(const struct monitor *monitor);

/* Why it is not healthy, or an empty message. */
struct error monitor_trouble(struct monitor *monitor);
