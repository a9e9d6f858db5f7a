/* SPDX-License-Identifier: MIT */
/*
 * What a link carries within TLS: a hello, and then heartbeats and frames of data. The bodies of
 * the latter join up into a run of messages. The parsers start zeroed, and take bytes in any
 * portions.
 */
#pragma once

#include "rpc/link/link.h"

#define LINK_VERSION_OLDEST 2
#define LINK_VERSION_NEWEST 2

enum frame_type {
	FRAME_HELLO = 1,
	FRAME_HEARTBEAT,
	FRAME_DATA,
};

struct frame_header {
	uint32_t type, size;
};

/* The first frame. It keeps this form in every version. */
struct hello {
	struct frame_header header;
	uint32_t oldest, newest;
};

extern const struct hello our_hello;

int hello_check(const struct hello *theirs, struct error *err);

struct frame_parser {
	struct frame_header header;
	size_t header_bytes, body_left;
};

/* Takes all of @input, and adds the bodies to @bodies. */
int frame_parse(struct frame_parser *parser, struct slice input, struct bytes *bodies,
		struct error *err);

/* The kind and the data follow it. */
struct message_header {
	uint64_t kind_size, data_size;
};

/* For one message. */
struct message_parser {
	struct message_header header;
	size_t header_bytes, kind_bytes;
};

/* Returns 1 once @message is whole, leaving the rest in @input, or 0 if it needs more. */
int message_parse(struct message_parser *parser, struct slice *input, size_t most,
		  struct message *message, struct error *err);
