/* SPDX-License-Identifier: MIT */
/* The subjects and keys that NATS's permissions name, and that therefore never change. */
#pragma once

#include <stdio.h>

#include "rpc/crypto/credentials.h"

/* The name in the certificate of every NATS server, whatever its address. */
#define NATS_HOST_NAME "nats.ndpipe"

/* The subject of a key is its bucket's stream, a dot, and the key. */
#define EXPIRING_STREAM "fleeting"
#define DURABLE_STREAM "lasting"
#define INBOX_PREFIX "inbox."
#define HINT_PREFIX "hint."
#define NOTIFY_SUBJECT HINT_PREFIX "ring"
#define SWEEP_SUBJECT HINT_PREFIX "sweep"

/* Each is followed by a dot and a host's name. No store may write those of another. */

/* Durable: an agent's serial number and role. */
#define MEMBER_KEY "member"
/* Expiring: the same, with its instance, address, transport and report. */
#define PRESENT_KEY "present"
/* Expiring: the serial number, for all commands that run with that host's credentials. */
#define COMMAND_KEY "guest"
/* Durable: with a dot and an ID after the name, a deferred request for that host. */
#define DEFERRED_KEY "order"

#define KV_KEY_SIZE (16 + NODE_NAME_SIZE)

static inline char *kv_key_format(char key[KV_KEY_SIZE], const char *kind, const char *name)
{
	snprintf(key, KV_KEY_SIZE, "%s.%s", kind, name);
	return key;
}

/* The key for a host's name or a job's ID, in a buffer that lasts to the end of the block. */
#define kv_key(kind, name) kv_key_format((char[KV_KEY_SIZE]){ 0 }, kind, name)
