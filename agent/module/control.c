// SPDX-License-Identifier: MIT
#include "module/control.h"

#include <netinet/in.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <stdlib.h>

struct control {
	struct nl_sock *socket;
	int family;

	/* Of the exchange in progress. */
	control_visitor *visit;
	void *context;
	struct error *err;
	int status;
	bool finished;
};

static int on_message(struct nl_msg *raw, void *argument)
{
	struct genlmsghdr *header = genlmsg_hdr(nlmsg_hdr(raw));
	struct control_message message = { .command = header->cmd };
	struct nlattr *attributes[NDPIPE_A_MAX + 1];
	struct control *control = argument;

	if (control->status || !control->visit ||
	    genlmsg_parse(nlmsg_hdr(raw), 0, attributes, NDPIPE_A_MAX, NULL))
		return NL_OK;
	for (int type = NDPIPE_A_NAME; type <= NDPIPE_A_MAX; type++) {
		if (!attributes[type])
			continue;
		message.present |= 1U << type;
		if (type == NDPIPE_A_NAME)
			nla_strlcpy(message.name, attributes[type], sizeof(message.name));
		else if (type == NDPIPE_A_ADDRESS)
			nla_memcpy(&message.address, attributes[type], sizeof(message.address));
		else
			nla_memcpy(&message.numbers[type], attributes[type], sizeof(uint32_t));
	}
	control->status = control->visit(control->context, &message);
	return NL_OK;
}

static int on_finish(struct nl_msg *raw, void *argument)
{
	((struct control *)argument)->finished = true;
	return NL_STOP;
}

/* With NETLINK_CAP_ACK the request is not echoed, so the explanation follows at once. */
static int on_refusal(struct sockaddr_nl *from, struct nlmsgerr *refusal, void *argument)
{
	struct nlmsghdr *header = (struct nlmsghdr *)((char *)refusal - NLMSG_HDRLEN);
	struct nlattr *sentence = nlmsg_find_attr(header, sizeof(*refusal), NLMSGERR_ATTR_MSG);
	struct control *control = argument;

	control->finished = true;
	control->status = refusal->error;
	if (sentence && (header->nlmsg_flags & NLM_F_CAPPED))
		error_format(control->err, "%.*s", nla_len(sentence), nla_get_string(sentence));
	else
		error_format_code(control->err, refusal->error, "the module refused");
	return NL_SKIP;
}

static int connect_family(struct control *control, struct error *err)
{
	int on = 1, ret = control->socket ? genl_connect(control->socket) : -NLE_NOMEM;

	if (ret)
		return error_set(err, -EIO, "cannot use netlink: %s", nl_geterror(ret));
	control->family = genl_ctrl_resolve(control->socket, NDPIPE_GENL_NAME);
	if (control->family < 0)
		return error_set(err, -ENODEV,
				 "the ndpipe module is not loaded: use modprobe or insmod");
	setsockopt(nl_socket_get_fd(control->socket), SOL_NETLINK, NETLINK_EXT_ACK, &on,
		   sizeof(on));
	setsockopt(nl_socket_get_fd(control->socket), SOL_NETLINK, NETLINK_CAP_ACK, &on,
		   sizeof(on));
	return 0;
}

int control_open(struct control **control, struct error *err)
{
	int ret;

	*control = calloc(1, sizeof(**control));
	if (!*control)
		return error_memory(err);
	(*control)->socket = nl_socket_alloc();
	ret = connect_family(*control, err);
	if (ret) {
		control_close(*control);
		*control = NULL;
	}
	return ret;
}

void control_close(struct control *control)
{
	if (control)
		nl_socket_free(control->socket);
	free(control);
}

int control_receive(struct control *control, control_visitor *visit, void *context,
		    struct error *err)
{
	struct nl_sock *socket = control->socket;
	int ret;

	control->visit = visit;
	control->context = context;
	control->err = err;
	nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, on_message, control);
	nl_socket_modify_cb(socket, NL_CB_ACK, NL_CB_CUSTOM, on_finish, control);
	nl_socket_modify_cb(socket, NL_CB_FINISH, NL_CB_CUSTOM, on_finish, control);
	nl_socket_modify_err_cb(socket, NL_CB_CUSTOM, on_refusal, control);

	ret = nl_recvmsgs_default(socket);
	if (ret == -NLE_NOMEM)
		return error_set(err, -ENOBUFS, "changes came too fast, and some were missed");
	if (ret == -NLE_DUMP_INTR)
		return error_set(err, -EAGAIN, "the list changed while it was read: try again");
	return ret ? error_set(err, -EIO, "netlink: %s", nl_geterror(ret)) : control->status;
}

static int put_attributes(struct nl_msg *raw, const struct control_message *message)
{
	int address_size = message->address.ss_family == AF_INET ? sizeof(struct sockaddr_in) :
								   sizeof(struct sockaddr_in6);
	int ret = 0;

	for (int type = NDPIPE_A_NAME; !ret && type <= NDPIPE_A_MAX; type++) {
		if (!(message->present >> type & 1))
			continue;
		if (type == NDPIPE_A_NAME)
			ret = nla_put_string(raw, type, message->name);
		else if (type == NDPIPE_A_ADDRESS)
			ret = nla_put(raw, type, address_size, &message->address);
		else
			ret = nla_put_u32(raw, type, message->numbers[type]);
	}
	return ret;
}

int control_request(struct control *control, const struct control_message *request,
		    control_visitor *visit, void *context, struct error *err)
{
	bool dump = request->command == NDPIPE_CMD_GET_DEVICES ||
		request->command == NDPIPE_CMD_GET_PEERS;
	struct nl_msg *raw = nlmsg_alloc();
	int ret = -NLE_NOMEM;

	if (raw &&
	    genlmsg_put(raw, NL_AUTO_PORT, NL_AUTO_SEQ, control->family, 0, dump ? NLM_F_DUMP : 0,
			request->command, NDPIPE_GENL_VERSION)) {
		ret = put_attributes(raw, request);
		if (!ret)
			ret = nl_send_auto(control->socket, raw);
	}
	nlmsg_free(raw);
	if (ret < 0)
		return error_set(err, -EIO, "netlink: %s", nl_geterror(ret));

	control->status = 0;
	control->finished = false;
	do {
		ret = control_receive(control, visit, context, err);
	} while (!control->finished && ret == control->status);
	return ret;
}

int control_subscribe(struct control *control, struct error *err)
{
	int group = genl_ctrl_resolve_grp(control->socket, NDPIPE_GENL_NAME, NDPIPE_GENL_GROUP);
	int ret = group < 0 ? group : nl_socket_add_membership(control->socket, group);

	nl_socket_disable_seq_check(control->socket);
	return ret ? error_set(err, -EIO, "cannot listen for changes: %s", nl_geterror(ret)) : 0;
}
