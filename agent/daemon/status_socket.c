// SPDX-License-Identifier: MIT
#include "daemon/status_socket.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_NAME "agent.socket"

/* Through the folder's descriptor, since an address has room for only a short path. */
static struct sockaddr_un address_in(int folder)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_NAME,
		 folder);
	return address;
}

int status_listen(const char *path, struct error *err)
{
	int listener, folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct sockaddr_un address = address_in(folder);

	if (folder < 0)
		return error_errno(err, "%s", path);
	/* The folder stays open, and so locked, until the agent exits. */
	if (flock(folder, LOCK_EX | LOCK_NB)) {
		close(folder);
		return error_set(err, -EBUSY, "another agent is using the catalog in %s", path);
	}
	unlinkat(folder, SOCKET_NAME, 0);
	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, 16))
		return error_errno(err, "cannot listen on %s/" SOCKET_NAME, path);
	return listener;
}

void status_answer(int listener, json_t *status)
{
	int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	char *line = json_dumps(status, 0);

	if (client >= 0 && line)
		send(client, line, strlen(line), MSG_NOSIGNAL);
	if (client >= 0)
		close(client);
	free(line);
	json_decref(status);
}

json_t *status_ask(const char *path)
{
	int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int server = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = address_in(folder);
	struct timeval patience = { .tv_sec = 5 };
	char line[16 * KIB];
	ssize_t size = 0;

	setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(server, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	if (!connect(server, (struct sockaddr *)&address, sizeof(address)))
		size = recv(server, line, sizeof(line), 0);
	if (server >= 0)
		close(server);
	if (folder >= 0)
		close(folder);
	return size > 0 ? json_loadb(line, size, 0, NULL) : NULL;
}
