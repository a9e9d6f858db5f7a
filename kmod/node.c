// SPDX-License-Identifier: GPL-2.0
#include "node.h"

#include <linux/slab.h>

struct ndp_node ndp_node = {
	.lock = __MUTEX_INITIALIZER(ndp_node.lock),
	.peers = LIST_HEAD_INIT(ndp_node.peers),
	.changes = 1,
};

struct ndp_peer *ndp_peer_find(const char *name)
{
	struct ndp_peer *peer;

	list_for_each_entry(peer, &ndp_node.peers, link)
		if (!strcmp(peer->name, name))
			return peer;
	return NULL;
}

struct ndp_peer *ndp_peer_get(const char *name)
{
	struct ndp_peer *peer = ndp_peer_find(name);

	if (peer)
		return peer;
	if (ndp_node.peer_count == NDPIPE_PEER_LIMIT)
		return ERR_PTR(-ENOSPC);
	peer = kzalloc(sizeof(*peer), GFP_KERNEL);
	if (!peer)
		return ERR_PTR(-ENOMEM);
	strscpy(peer->name, name, sizeof(peer->name));
	list_add_tail(&peer->link, &ndp_node.peers);
	ndp_node.peer_count++;
	ndp_node.changes++;
	return peer;
}

void ndp_peer_remove(struct ndp_peer *peer)
{
	list_del(&peer->link);
	ndp_node.peer_count--;
	ndp_node.changes++;
	kfree(peer);
}

void ndp_node_exit(void)
{
	struct ndp_peer *peer, *next;

	list_for_each_entry_safe(peer, next, &ndp_node.peers, link)
		ndp_peer_remove(peer);
}
