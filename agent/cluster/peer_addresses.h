/* SPDX-License-Identifier: MIT */
/*
 * Addresses and transports that were set on this host, and that take the place of what a member
 * announces. They say only how to reach a host, never whom to trust. Any threads may share them.
 */
#pragma once

#include "base/word_list.h"
#include "rpc/net/endpoint.h"

struct peers {
	struct word_list texts; /* borrowed; each has passed peer_check() */
	bool module; /* the peers in ndpipe.ko come first */
};

/* Whether @text is "NAME ADDRESS:PORT [TRANSPORT]". It asks no name server. */
int peer_check(const char *text, struct error *err);

/* Returns 1 and what is set for @name at this moment, or 0 with @endpoint untouched. */
int peers_find(const struct peers *peers, const char *name, struct endpoint *endpoint,
	       struct error *err);

/* The role that "ndpctl set" has given this node, as an enum role; or 0. */
int peers_own_role(const struct peers *peers);
