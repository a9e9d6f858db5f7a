/* SPDX-License-Identifier: MIT */
/* The module's generic netlink family. A connection is for one thread at a time. */
#pragma once

#include <sys/socket.h>

#include "base/error.h"
#include "include/uapi/ndpipe.h"

/* The node, a device or a peer: a command, and those attributes that it has. */
struct control_message {
	enum ndpipe_command command;
	uint32_t present; /* a bit for each attribute */
	char name[NDPIPE_NAME_SIZE];
	struct sockaddr_storage address;
	uint32_t numbers[NDPIPE_A_MAX + 1]; /* by attribute */
};

static inline void control_set_number(struct control_message *message,
				      enum ndpipe_attribute attribute, uint32_t value)
{
	message->present |= 1U << attribute;
	message->numbers[attribute] = value;
}

struct control;

/* A result other than zero stops the visits, and is returned. */
typedef int control_visitor(void *context, const struct control_message *message);

int control_open(struct control **control, struct error *err);
void control_close(struct control *control);

/* Send @request, and visit each reply. A refusal comes with the module's own sentence. */
int control_request(struct control *control, const struct control_message *request,
		    control_visitor *visit, void *context, struct error *err);

/* Ask for every change from now on. The connection is then of no use for requests. */
int control_subscribe(struct control *control, struct error *err);

/* Wait for changes and visit them. -ENOBUFS means that some were missed. */
int control_receive(struct control *control, control_visitor *visit, void *context,
		    struct error *err);
