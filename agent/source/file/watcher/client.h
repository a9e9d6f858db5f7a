/* SPDX-License-Identifier: MIT */
/*
 * The libraries as a source for the worker, which asks the watcher. Giving up on a slow answer
 * would have a sound photo recorded as unreadable, so these wait until the agent stops, and the
 * monitor reports it.
 */
#pragma once

#include <stdatomic.h>

#include "source/file/file_source.h"

struct watcher_client {
	struct file_source files;
	int socket;
	const atomic_bool *stop;
};

void watcher_client_init(struct watcher_client *client, int socket, int module,
			 const atomic_bool *stop);

/* Add to @paths those below @library that are refused links, or caches by a marker. */
int watcher_client_list_hidden(struct watcher_client *client, const char *library,
			       struct word_list *paths, struct error *err);

/*
 * Neither waits. The first returns a socket or an error. The second returns -EAGAIN until the
 * answer to ASK_PING is there, and then closes the socket.
 */
int watcher_client_ping_start(struct watcher_client *client);
int watcher_client_ping_finish(int socket);
