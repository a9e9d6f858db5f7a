// SPDX-License-Identifier: GPL-2.0
#include "netlink.h"

#include <linux/ctype.h>
#include <linux/module.h>
#include <linux/sizes.h>
#include <net/genetlink.h>

#include "device.h"
#include "node.h"

static struct genl_family family;

/* Adds one object's attributes. Returns whether they did not fit. */
typedef bool describe_fn(struct sk_buff *skb, void *object);

static bool describe_node(struct sk_buff *skb, void *unused)
{
	return nla_put_string(skb, NDPIPE_A_NAME, ndp_node.name) ||
		nla_put_u32(skb, NDPIPE_A_ROLE, ndp_node.role);
}

static bool describe_device(struct sk_buff *skb, void *object)
{
	const struct ndp_device *device = object;
	const struct ndp_table *table = &device->table;

	return nla_put_string(skb, NDPIPE_A_NAME, device->name) ||
		nla_put_u32(skb, NDPIPE_A_DEVICE, table->device) ||
		nla_put_u32(skb, NDPIPE_A_TAGS, READ_ONCE(table->tag_count)) ||
		nla_put_u32(skb, NDPIPE_A_STALE_TAGS, READ_ONCE(table->stale_count)) ||
		nla_put_u32(skb, NDPIPE_A_TABLE_KIB, DIV_ROUND_UP(READ_ONCE(table->bytes), SZ_1K));
}

static bool describe_peer(struct sk_buff *skb, void *object)
{
	const struct ndp_peer *peer = object;
	int size = peer->address.v4.sin_family == AF_INET ? sizeof(peer->address.v4) :
							    sizeof(peer->address.v6);

	return nla_put_string(skb, NDPIPE_A_NAME, peer->name) ||
		nla_put(skb, NDPIPE_A_ADDRESS, size, &peer->address) ||
		nla_put_u32(skb, NDPIPE_A_TRANSPORT, peer->transport);
}

/* Fill in and end the message that @header starts, if there was room to start it. */
static int finish_message(struct sk_buff *skb, void *header, describe_fn *describe, void *object)
{
	if (!header)
		return -EMSGSIZE;
	if (describe(skb, object)) {
		genlmsg_cancel(skb, header);
		return -EMSGSIZE;
	}
	genlmsg_end(skb, header);
	return 0;
}

static void notify(u8 command, describe_fn *describe, void *object)
{
	struct sk_buff *skb = genlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL);

	if (skb &&
	    !finish_message(skb, genlmsg_put(skb, 0, 0, &family, 0, command), describe, object)) {
		genlmsg_multicast(&family, skb, 0, 0, GFP_KERNEL);
		return;
	}
	nlmsg_free(skb);
	genl_set_err(&family, &init_net, 0, 0, -ENOBUFS);
}

static void notify_device(struct ndp_device *device, u8 command)
{
	notify(command, describe_device, device);
}

/* Add object number @index to a dump, unless an earlier part had it. Returns whether to stop. */
static bool dump_one(struct sk_buff *skb, struct netlink_callback *cb, long index, u8 command,
		     describe_fn *describe, void *object)
{
	void *header;

	if (index < cb->args[0])
		return false;
	header = genlmsg_put(skb, NETLINK_CB(cb->skb).portid, cb->nlh->nlmsg_seq, &family,
			     NLM_F_MULTI, command);
	if (finish_message(skb, header, describe, object))
		return true;
	genl_dump_check_consistent(cb, header);
	cb->args[0]++;
	return false;
}

static int dump_devices(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct ndp_device *device;
	long index = 0;

	mutex_lock(&ndp_devices_lock);
	list_for_each_entry(device, &ndp_devices, link)
		if (dump_one(skb, cb, index++, NDPIPE_CMD_GET_DEVICES, describe_device, device))
			break;
	mutex_unlock(&ndp_devices_lock);
	return skb->len;
}

static int dump_peers(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct ndp_peer *peer;
	long index = 0;

	mutex_lock(&ndp_node.lock);
	cb->seq = ndp_node.changes;
	list_for_each_entry(peer, &ndp_node.peers, link)
		if (dump_one(skb, cb, index++, NDPIPE_CMD_GET_PEERS, describe_peer, peer))
			break;
	mutex_unlock(&ndp_node.lock);
	return skb->len;
}

static int get_node(struct sk_buff *request, struct genl_info *info)
{
	struct sk_buff *skb = genlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL);
	int ret;

	if (!skb)
		return -ENOMEM;
	mutex_lock(&ndp_node.lock);
	ret = finish_message(skb, genlmsg_put_reply(skb, info, &family, 0, NDPIPE_CMD_GET_NODE),
			     describe_node, NULL);
	mutex_unlock(&ndp_node.lock);
	if (!ret)
		return genlmsg_reply(skb, info);
	nlmsg_free(skb);
	return ret;
}

/* GENL_ADMIN_PERM would ask for CAP_NET_ADMIN, but this is about disks. */
static int check_change(struct sk_buff *skb, struct genl_info *info, int needed)
{
	if (!netlink_capable(skb, CAP_SYS_ADMIN)) {
		GENL_SET_ERR_MSG(info, "changes need CAP_SYS_ADMIN");
		return -EPERM;
	}
	return needed && GENL_REQ_ATTR_CHECK(info, needed) ? -EINVAL : 0;
}

static int set_node(struct sk_buff *skb, struct genl_info *info)
{
	int ret = check_change(skb, info, NDPIPE_A_UNSPEC);

	if (ret)
		return ret;
	mutex_lock(&ndp_node.lock);
	if (info->attrs[NDPIPE_A_NAME])
		nla_strscpy(ndp_node.name, info->attrs[NDPIPE_A_NAME], sizeof(ndp_node.name));
	if (info->attrs[NDPIPE_A_ROLE])
		ndp_node.role = nla_get_u32(info->attrs[NDPIPE_A_ROLE]);
	notify(NDPIPE_CMD_SET_NODE, describe_node, NULL);
	mutex_unlock(&ndp_node.lock);
	return 0;
}

static int attach(struct sk_buff *skb, struct genl_info *info)
{
	return check_change(skb, info, NDPIPE_A_DEVICE) ?:
		ndp_device_attach(nla_get_u32(info->attrs[NDPIPE_A_DEVICE]), info->extack);
}

static int detach(struct sk_buff *skb, struct genl_info *info)
{
	return check_change(skb, info, NDPIPE_A_DEVICE) ?:
		ndp_device_detach(nla_get_u32(info->attrs[NDPIPE_A_DEVICE]), info->extack);
}

static int add_peer(struct sk_buff *skb, struct genl_info *info)
{
	const struct nlattr *transport = info->attrs[NDPIPE_A_TRANSPORT];
	struct ndp_peer *peer;
	int ret;

	ret = check_change(skb, info, NDPIPE_A_NAME) ?: check_change(skb, info, NDPIPE_A_ADDRESS);
	if (ret)
		return ret;
	mutex_lock(&ndp_node.lock);
	peer = ndp_peer_get(nla_data(info->attrs[NDPIPE_A_NAME]));
	ret = PTR_ERR_OR_ZERO(peer);
	if (ret) {
		GENL_SET_ERR_MSG(info, "there is no room for another peer");
	} else {
		nla_memcpy(&peer->address, info->attrs[NDPIPE_A_ADDRESS], sizeof(peer->address));
		peer->transport = transport ? nla_get_u32(transport) : NDPIPE_TRANSPORT_AUTO;
		notify(NDPIPE_CMD_ADD_PEER, describe_peer, peer);
	}
	mutex_unlock(&ndp_node.lock);
	return ret;
}

static int remove_peer(struct sk_buff *skb, struct genl_info *info)
{
	int ret = check_change(skb, info, NDPIPE_A_NAME);
	struct ndp_peer *peer;

	if (ret)
		return ret;
	mutex_lock(&ndp_node.lock);
	peer = ndp_peer_find(nla_data(info->attrs[NDPIPE_A_NAME]));
	if (peer) {
		notify(NDPIPE_CMD_REMOVE_PEER, describe_peer, peer);
		ndp_peer_remove(peer);
	} else {
		GENL_SET_ERR_MSG(info, "there is no peer of that name");
		ret = -ENOENT;
	}
	mutex_unlock(&ndp_node.lock);
	return ret;
}

#define NAME_RULE \
	"a name is 1 to 63 letters, digits, '-', '_' and '.', and starts with a letter or digit"

static int validate_name(const struct nlattr *attribute, struct netlink_ext_ack *extack)
{
	const char *name = nla_data(attribute);
	int length = nla_len(attribute) - 1;
	bool good = length > 0 && length < NDPIPE_NAME_SIZE && !name[length] && isalnum(name[0]);

	for (int i = 0; good && i < length; i++)
		good = isascii(name[i]) && (isalnum(name[i]) || strnchr("-_.", 3, name[i]));
	if (good)
		return 0;
	NL_SET_ERR_MSG_ATTR(extack, attribute, NAME_RULE);
	return -EINVAL;
}

static int validate_address(const struct nlattr *attribute, struct netlink_ext_ack *extack)
{
	const struct sockaddr_in6 *v6 = nla_data(attribute);
	const struct sockaddr_in *v4 = nla_data(attribute);

	if ((nla_len(attribute) == sizeof(*v4) && v4->sin_family == AF_INET && v4->sin_port) ||
	    (nla_len(attribute) == sizeof(*v6) && v6->sin6_family == AF_INET6 && v6->sin6_port))
		return 0;
	NL_SET_ERR_MSG_ATTR(extack, attribute, "an address is IPv4 or IPv6, with a port");
	return -EINVAL;
}

static const struct nla_policy node_policy[] = {
	[NDPIPE_A_NAME] = NLA_POLICY_VALIDATE_FN(NLA_BINARY, validate_name),
	[NDPIPE_A_ROLE] = NLA_POLICY_MAX(NLA_U32, NDPIPE_ROLE_BOTH),
};

static const struct nla_policy device_policy[] = {
	[NDPIPE_A_DEVICE] = { .type = NLA_U32 },
};

static const struct nla_policy peer_policy[] = {
	[NDPIPE_A_NAME] = NLA_POLICY_VALIDATE_FN(NLA_BINARY, validate_name),
	[NDPIPE_A_ADDRESS] = NLA_POLICY_VALIDATE_FN(NLA_BINARY, validate_address),
	[NDPIPE_A_TRANSPORT] = NLA_POLICY_MAX(NLA_U32, NDPIPE_TRANSPORT_RDMA),
};

#define POLICY(table) .policy = (table), .maxattr = ARRAY_SIZE(table) - 1

static const struct genl_ops operations[] = {
	{ .cmd = NDPIPE_CMD_GET_NODE, .doit = get_node },
	{ .cmd = NDPIPE_CMD_SET_NODE, .doit = set_node, POLICY(node_policy) },
	{ .cmd = NDPIPE_CMD_GET_DEVICES, .dumpit = dump_devices },
	{ .cmd = NDPIPE_CMD_ATTACH, .doit = attach, POLICY(device_policy) },
	{ .cmd = NDPIPE_CMD_DETACH, .doit = detach, POLICY(device_policy) },
	{ .cmd = NDPIPE_CMD_GET_PEERS, .dumpit = dump_peers },
	{ .cmd = NDPIPE_CMD_ADD_PEER, .doit = add_peer, POLICY(peer_policy) },
	{ .cmd = NDPIPE_CMD_REMOVE_PEER, .doit = remove_peer, POLICY(peer_policy) },
};

static const struct genl_multicast_group groups[] = {
	{ .name = NDPIPE_GENL_GROUP },
};

static struct genl_family family __ro_after_init = {
	.name = NDPIPE_GENL_NAME,
	.version = NDPIPE_GENL_VERSION,
	.module = THIS_MODULE,
	.parallel_ops = true,
	.ops = operations,
	.n_ops = ARRAY_SIZE(operations),
	.mcgrps = groups,
	.n_mcgrps = ARRAY_SIZE(groups),
};

int ndp_netlink_init(void)
{
	int ret = genl_register_family(&family);

	if (!ret)
		ndp_devices_listen(notify_device);
	return ret;
}

void ndp_netlink_exit(void)
{
	ndp_devices_listen(NULL);
	genl_unregister_family(&family);
}
