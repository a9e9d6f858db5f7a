// SPDX-License-Identifier: MIT
#include "source/file/watcher/channel.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

union one_descriptor {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

int channel_send(int socket, const struct watcher_message *message, int fd)
{
	struct iovec data = { .iov_base = (void *)message,
			      .iov_len = offsetof(struct watcher_message, path) +
				      strlen(message->path) + 1 };
	struct msghdr packet = { .msg_iov = &data, .msg_iovlen = 1 };
	union one_descriptor control = { .bytes = { 0 } };

	if (fd >= 0) {
		control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
						   .cmsg_level = SOL_SOCKET,
						   .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		packet.msg_control = &control;
		packet.msg_controllen = sizeof(control);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) < 0 ? negative_errno() :
										0;
}

int channel_receive(int socket, struct watcher_message *message, int *fd)
{
	struct iovec data = { .iov_base = message, .iov_len = sizeof(*message) };
	struct msghdr packet = { .msg_iov = &data, .msg_iovlen = 1 };
	union one_descriptor control = { .bytes = { 0 } };
	ssize_t size;

	/* The kernel closes any descriptors for which there is no room. */
	if (fd) {
		*fd = -1;
		packet.msg_control = &control;
		packet.msg_controllen = CMSG_LEN(sizeof(*fd));
	}
	size = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, MSG_CMSG_CLOEXEC));
	if (size <= 0)
		return size && errno != ECONNRESET ? negative_errno() : -EPIPE;
	if (fd && control.header.cmsg_len == CMSG_LEN(sizeof(*fd)))
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));

	if ((size_t)size > offsetof(struct watcher_message, path) && !((char *)message)[size - 1]) {
		message->problem[sizeof(message->problem) - 1] = '\0';
		return 0;
	}
	if (fd && *fd >= 0)
		close(*fd);
	return -EPROTO;
}
