/* SPDX-License-Identifier: MIT */
/*
 * What the watcher and the worker say to each other, over one pair of packet sockets. The watcher
 * sends news. The worker sends requests, each with a socket of its own for the answer, so that
 * any of its threads may ask at once. The watcher trusts nothing in a request.
 */
#pragma once

#include "include/uapi/ndpipe.h"
#include "source/source.h"

enum message_kind {
	NEWS, /* @change, @number and @path are those of a struct source_change */

	/* Requests. The answer's @number is the result. */
	ASK_PEEK, /* answered with a descriptor */
	ASK_OPEN, /* answered with a descriptor and @version */
	ASK_PRESENCE, /* @number is the mount's length */
	ASK_WALK, /* answered with an ANSWER_ENTRY for each file, and then an ANSWER_DONE */
	ASK_HIDDEN, /* likewise, for each refused link, and each folder with a cache marker */
	ASK_PING, /* answered with how many of these came since the listening thread last moved */

	ANSWER_ENTRY, /* @number is the mount's length */
	ANSWER_DONE,
};

struct watcher_message {
	enum message_kind kind;
	enum change_kind change;
	int64_t number;
	struct ndpipe_version version;

	/* Of a struct walk_entry. */
	bool named, folder;
	char problem[64];
	struct stamp stamp;
	dev_t device;

	char path[PATH_MAX]; /* only as much as it needs is sent */
};

/* @fd may be -1. These return zero or a negative errno, which is -EPIPE if the peer has gone. */
int channel_send(int socket, const struct watcher_message *message, int fd);

/* *@fd, unless @fd is NULL, gets the descriptor that came along, or -1. */
int channel_receive(int socket, struct watcher_message *message, int *fd);
