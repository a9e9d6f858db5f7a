/* SPDX-License-Identifier: MIT */
/* The keys that belong to one host. NATS's permissions name them, so they never change. */
#pragma once

#include <stdio.h>

#include "rpc/crypto/credentials.h"

/* Each is followed by a dot and a host's name. No store may write those of another. */

/* Durable: an agent's serial number and role. */
#define MEMBER_KEY "member"
/* Expiring: the same, with its instance, address, transport and report. */
#define PRESENT_KEY "present"
/* Expiring: the serial number, for all commands that run with that host's credentials. */
#define COMMAND_KEY "guest"
/* Durable: with a dot and an ID after the name, a deferred request for that host. */
#define DEFERRED_KEY "order"

#define HOST_KEY_SIZE (16 + NODE_NAME_SIZE)

static inline char *host_key_format(char key[HOST_KEY_SIZE], const char *kind, const char *name)
{
	snprintf(key, HOST_KEY_SIZE, "%s.%s", kind, name);
	return key;
}

/* The same, in a buffer that lasts to the end of the enclosing block. */
#define host_key(kind, name) host_key_format((char[HOST_KEY_SIZE]){ 0 }, kind, name)
