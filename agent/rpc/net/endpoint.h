/* SPDX-License-Identifier: MIT */
/* Where a peer listens, and how it is reached. */
#pragma once

#include <netdb.h>
#include <sys/socket.h>

#include "base/error.h"

#define DEFAULT_LINK_PORT 7433
#define ENDPOINT_TEXT_SIZE 80

/* In the order of enum ndpipe_transport. */
enum transport {
	TRANSPORT_AUTO, /* RDMA where both ends can, else TCP */
	TRANSPORT_TCP,
	TRANSPORT_RDMA,
};

const char *transport_name(enum transport transport);
bool transport_from_name(enum transport *transport, const char *name);

struct endpoint {
	struct sockaddr_storage address;
	enum transport transport;
};

/* From HOST:PORT or [IPV6]:PORT, with TRANSPORT_AUTO. -EINVAL means that it is neither. */
int endpoint_parse(struct endpoint *endpoint, const char *text, struct error *err);

/* The same for an address in digits. It never asks a name server. */
int endpoint_parse_numeric(struct endpoint *endpoint, const char *text, struct error *err);

/* Only the syntax of that. Returns the port, which may be 0. */
int endpoint_split(char host[NI_MAXHOST], const char *text, struct error *err);

/* Returns @text. */
char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE]);

/* The same, in a buffer that lasts to the end of the enclosing block. */
#define endpoint_text(endpoint) endpoint_format(endpoint, (char[ENDPOINT_TEXT_SIZE]){ 0 })

socklen_t endpoint_size(const struct endpoint *endpoint);
int endpoint_port(const struct endpoint *endpoint);
void endpoint_set_port(struct endpoint *endpoint, int port);
bool endpoint_is_wildcard(const struct endpoint *endpoint);
