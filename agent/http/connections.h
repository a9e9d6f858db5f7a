/* SPDX-License-Identifier: MIT */
/*
 * The open connections. When they are nearly as many as there may be, the one that has gone longest
 * without starting a request is closed, anonymous ones first. So clients who say nothing, or say it
 * slowly, keep nobody out. For the server's thread alone.
 */
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "base/macros.h"

TAILQ_HEAD(client_list, client);

struct connections {
	struct client_list anonymous, authenticated; /* in each, the longest idle is first */
	unsigned int count, most;
};

void connections_init(struct connections *connections, unsigned int most);

/* A callback for libmicrohttpd, whose context is the connections. */
void connections_notify(void *connections, struct MHD_Connection *connection, void **client,
			enum MHD_ConnectionNotificationCode event);

/* A request has been admitted on @connection. While it is being @served, it is never closed. */
void connections_mark_authenticated(struct connections *connections,
				    struct MHD_Connection *connection, bool served);
