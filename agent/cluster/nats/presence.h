/* SPDX-License-Identifier: MIT */
/* What a program writes in the key-value store about itself. Any threads may share one. */
#pragma once

#include "cluster/cluster.h"

/* Each of these is followed by a dot and a host's name, and only that store may write it. */
#define MEMBER_KEY "member" /* lasting: an agent's serial and role */
#define PRESENT_KEY "present" /* fleeting: those, and its instance, address, transport and report */
#define GUEST_KEY "guest" /* fleeting: the serial, for all commands that run under that name */

#define HOST_KEY_SIZE (16 + NODE_NAME_SIZE)

static inline char *host_key_format(char key[HOST_KEY_SIZE], const char *kind, const char *name)
{
	snprintf(key, HOST_KEY_SIZE, "%s.%s", kind, name);
	return key;
}

/* In a buffer that lasts to the end of the enclosing block. */
#define host_key(kind, name) host_key_format((char[HOST_KEY_SIZE]){ 0 }, kind, name)

/* A guest stays in the key-value store by itself. After a failure too, call presence_close(). */
int presence_open(struct cluster *cluster, bool guest, struct error *err);
void presence_close(struct cluster *cluster);

/* Before a call: see that the callee will find us in the key-value store, which may just have been wiped. */
int presence_ensure(struct cluster *cluster, struct error *err);
