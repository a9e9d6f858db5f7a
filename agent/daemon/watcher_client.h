/* SPDX-License-Identifier: MIT */
/*
 * The worker's access to the libraries: it asks the watcher. Giving up on a slow answer would have
 * a sound photo recorded as unreadable, so these wait until the agent stops, and the monitor
 * reports it.
 */
#pragma once

#include <stdatomic.h>

#include "source/file/file_source.h"

struct remote {
	struct file_source files;
	int socket;
	const atomic_bool *stop;
};

void remote_init(struct remote *remote, int socket, int module, const atomic_bool *stop);

/* Add to @paths those below @library that hidden_paths.h describes. */
int remote_list_hidden(struct remote *remote, const char *library, struct word_list *paths,
		       struct error *err);

/*
 * Neither waits. The first returns a socket or an error. The second returns -EAGAIN until the
 * answer to ASK_PING is there, and then closes the socket.
 */
int remote_ping_start(struct remote *remote);
int remote_ping_finish(int socket);
