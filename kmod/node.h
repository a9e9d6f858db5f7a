/* SPDX-License-Identifier: GPL-2.0 */
/* This node and its peers. The module only keeps them, for the agent; none of it is secret. */
#ifndef _NDPIPE_NODE_H
#define _NDPIPE_NODE_H

#include <linux/in.h>
#include <linux/in6.h>
#include <linux/list.h>
#include <linux/mutex.h>

#include "uapi/ndpipe.h"

struct ndp_peer {
	struct list_head link;
	char name[NDPIPE_NAME_SIZE];
	union {
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address;
	u32 transport;
};

struct ndp_node {
	struct mutex lock; /* guards the rest, and is held around every call below */
	char name[NDPIPE_NAME_SIZE];
	u32 role;
	struct list_head peers;
	unsigned int peer_count;
	unsigned int changes; /* lets a dump notice that the peers changed under it */
};

extern struct ndp_node ndp_node;

struct ndp_peer *ndp_peer_find(const char *name);

/* Find or add; an ERR_PTR() if there is no room. */
struct ndp_peer *ndp_peer_get(const char *name);
void ndp_peer_remove(struct ndp_peer *peer);

void ndp_node_exit(void);

#endif /* _NDPIPE_NODE_H */
