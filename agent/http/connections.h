/* SPDX-License-Identifier: MIT */
/*
 * The open connections. When they are nearly as many as there may be, the one that has gone longest without
 * starting a request makes room, strangers first. So clients who say nothing, or say it slowly, keep nobody out.
 * For the server's thread alone.
 */
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "base/macros.h"

TAILQ_HEAD(guests, guest);

struct crowd {
	struct guests strangers, friends; /* the latter have shown the token; longest quiet first */
	unsigned int count, most;
};

void crowd_init(struct crowd *crowd, unsigned int most);

/* A callback for libmicrohttpd, whose context is the crowd. */
void crowd_notice(void *crowd, struct MHD_Connection *connection, void **guest,
		  enum MHD_ConnectionNotificationCode event);

/* A request has been admitted on @connection. While it is @served, the connection stays. */
void crowd_befriend(struct crowd *crowd, struct MHD_Connection *connection, bool served);
