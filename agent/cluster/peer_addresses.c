// SPDX-License-Identifier: MIT
#include "cluster/peer_addresses.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "rpc/crypto/credentials.h"
#include "module/control.h"

#define BLANKS " \t"
#define DUMP_TRIES 5

struct peer {
	char name[NODE_NAME_SIZE];
	char address[320];
	enum transport transport;
};

static int parse(struct peer *peer, const char *text, struct error *err)
{
	char copy[sizeof(peer->address)], host[NI_MAXHOST], *rest, *words[4];
	int port, ret;

	text_copy(copy, text);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = strtok_r(i ? NULL : copy, BLANKS, &rest);
	if (!words[1] || words[3] || strlen(text) >= sizeof(copy))
		return error_set(err, -EINVAL,
				 "a peer is NAME ADDRESS:PORT [auto|tcp|rdma], not '%s'", text);
	ret = node_name_check(words[0], err);
	if (ret)
		return ret;
	port = endpoint_split(host, words[1], err);
	if (port < 0)
		return port;
	if (!port)
		return error_set(err, -EINVAL, "a peer's port cannot be 0");
	if (!transport_from_name(&peer->transport, words[2] ?: "auto"))
		return error_set(err, -EINVAL, "a transport is auto, tcp or rdma, not '%s'",
				 words[2]);
	text_copy(peer->name, words[0]);
	text_copy(peer->address, words[1]);
	return 0;
}

int peer_check(const char *text, struct error *err)
{
	return parse(&(struct peer){ 0 }, text, err);
}

struct search {
	const char *name;
	struct endpoint found;
};

static int match(void *context, const struct control_message *peer)
{
	uint32_t transport = peer->numbers[NDPIPE_A_TRANSPORT];
	struct search *search = context;

	if (strcmp(peer->name, search->name) != 0 || transport > TRANSPORT_RDMA)
		return 0;
	search->found = (struct endpoint){ .address = peer->address, .transport = transport };
	return 1;
}

/* Asking at each call follows every change, and a module that is loaded late, with no state. */
static int ask_module(const char *name, struct endpoint *endpoint, struct error *err)
{
	struct control_message request = { .command = NDPIPE_CMD_GET_PEERS };
	struct search search = { .name = name };
	int ret = -EAGAIN;

	for (int tries = 0; ret == -EAGAIN && tries < DUMP_TRIES; tries++) {
		struct control *control;

		if (control_open(&control, err))
			return 0;
		ret = control_request(control, &request, match, &search, err);
		control_close(control);
	}
	if (ret > 0)
		*endpoint = search.found;
	return ret < 0 ? error_wrap(err, ret, "cannot read the module's peers") : ret;
}

int peers_find(const struct peers *peers, const char *name, struct endpoint *endpoint,
	       struct error *err)
{
	int ret = peers->module ? ask_module(name, endpoint, err) : 0;

	if (ret)
		return ret;
	for (size_t i = peers->texts.count; i--;) {
		struct peer peer;

		if (parse(&peer, peers->texts.words[i], err) || strcmp(peer.name, name) != 0)
			continue;
		ret = endpoint_parse(endpoint, peer.address, err);
		if (ret)
			return ret;
		endpoint->transport = peer.transport;
		return 1;
	}
	return 0;
}

static int read_role(void *role, const struct control_message *node)
{
	*(int *)role = (int)node->numbers[NDPIPE_A_ROLE];
	return 0;
}

int peers_own_role(const struct peers *peers)
{
	struct control_message request = { .command = NDPIPE_CMD_GET_NODE };
	struct control *control;
	struct error ignored;
	int role = 0;

	/* Asking for a family that is not there would have the kernel run modprobe each time. */
	if (!peers->module || access(NDPIPE_DEVICE_PATH, F_OK) || control_open(&control, &ignored))
		return 0;
	control_request(control, &request, read_role, &role, &ignored);
	control_close(control);
	return role;
}
