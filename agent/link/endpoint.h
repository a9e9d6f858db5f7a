/* SPDX-License-Identifier: MIT */
/* Where a peer listens, and how it is reached. */
#pragma once

#include <sys/socket.h>

#include "base/error.h"

#define DEFAULT_LINK_PORT 7433

/* In the order of enum ndpipe_transport. */
enum transport {
	TRANSPORT_AUTO, /* RDMA where both ends can, else TCP */
	TRANSPORT_TCP,
	TRANSPORT_RDMA,
};

const char *transport_name(enum transport transport);

struct endpoint {
	struct sockaddr_storage address;
	enum transport transport;
};

/* From HOST:PORT or [IPV6]:PORT, with TRANSPORT_AUTO. */
int endpoint_parse(struct endpoint *endpoint, const char *text, struct error *err);
