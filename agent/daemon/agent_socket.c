// SPDX-License-Identifier: MIT
#include "daemon/agent_socket.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/queue.h"
#include "ops/text_query.h"
#include "rpc/codec.h"

#define SOCKET_NAME "agent.socket"
#define PACKET_SIZE (64 * KIB)
#define CALLER_LIMIT 16
#define RESULT_LIMIT (64 * MIB)

/* A command that could do the work itself waits less for the status than "ndpipe status" does. */
#define GREETING_SECONDS 1
#define ANSWER_SECONDS 5

/* The request follows this. The answer is the result alone, or nothing after any failure. */
struct request_header {
	const char *release, *operation;
};

static const struct struct_field header_fields[] = {
	FIELD_TEXT(struct request_header, release),
	FIELD_TEXT(struct request_header, operation),
};
static const struct struct_type header_type = STRUCT_TYPE(struct request_header, header_fields);

/* Through the folder's descriptor, since an address has room for only a short path. */
static struct sockaddr_un address_in(int folder)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_NAME,
		 folder);
	return address;
}

static bool wait_until(int fd, short event, double deadline)
{
	int milliseconds = (int)(1000 * (deadline - clock_seconds()));

	return milliseconds > 0 &&
		poll(&(struct pollfd){ .fd = fd, .events = event }, 1, milliseconds) > 0;
}

/* Each side sends its bytes in packets, and then shuts its half of the connection. */
static bool send_all(int fd, const struct bytes *bytes, double deadline)
{
	if (bytes->failed)
		return false;
	for (size_t at = 0; at < bytes->size; at += PACKET_SIZE)
		if (!wait_until(fd, POLLOUT, deadline) ||
		    send(fd, bytes->data + at, MIN(bytes->size - at, PACKET_SIZE), MSG_NOSIGNAL) <
			    0)
			return false;
	return !shutdown(fd, SHUT_WR);
}

static bool receive_all(int fd, struct bytes *bytes, size_t most, double deadline)
{
	while (bytes->size <= most && wait_until(fd, POLLIN, deadline)) {
		void *room = bytes_extend(bytes, PACKET_SIZE);
		ssize_t size = room ? recv(fd, room, PACKET_SIZE, 0) : -1;

		if (size < 0)
			break;
		bytes->size -= PACKET_SIZE - size;
		if (!size)
			return true;
	}
	return false;
}

/* (uid_t)-1 if it is not known. */
static uid_t peer_user(int fd)
{
	struct ucred peer = { .uid = (uid_t)-1 };

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer.uid;
}

/* Root and the agent's own user. Others who can connect may only read the catalog. */
static bool is_owner(int fd)
{
	return peer_user(fd) == 0 || peer_user(fd) == geteuid();
}

/* A command sees every photo in its catalog, so the agent's scope is taken off. */
static int run_request(struct node_host *host, struct slice input, bool by_owner,
		       struct bytes *answer, struct memory_pool *pool, struct error *err)
{
	struct operation_call call = { .host = host, .pool = pool };
	const struct operation *operation;
	struct request_header header;
	void *request, *result;
	int ret = codec_take(&input, &header_type, &header, pool, err);

	if (ret)
		return ret;
	operation = operation_find(header.operation);
	if (strcmp(header.release, NDPIPE_VERSION) != 0 || !operation || !operation->for_commands)
		return -EOPNOTSUPP;
	/* A reader may be unable to load the model, but is not to have the agent decode photos. */
	if (!by_owner && operation != &text_operation)
		return -EACCES;
	request = pool_calloc(pool, 1, operation->request->size);
	result = pool_calloc(pool, 1, operation->result->size);
	if (pool->failed)
		return error_memory(err);
	ret = codec_decode(input, operation->request, request, pool, err);
	if (ret)
		return ret;
	ret = host->open_context(host, &call.ctx, err);
	if (ret)
		return ret;
	photos_set_scope(call.ctx->catalog, NULL);
	ret = operation_run(operation, &call, request, result, err);
	if (!ret)
		codec_encode(answer, operation->result, result);
	host->close_context(call.ctx);
	return ret;
}

static void *answer_callers(void *argument)
{
	struct agent_socket *server = argument;
	struct node_host *host = server->host;

	for (int *caller; (caller = queue_pop(server->callers));) {
		struct bytes request = { 0 }, answer = { 0 };
		struct memory_pool pool = { 0 };
		bool by_owner = is_owner(*caller);
		size_t most = PACKET_SIZE + (by_owner ? host->file_size_limit : 0);
		struct error ignored;

		if (!*host->stop &&
		    receive_all(*caller, &request, most, clock_seconds() + ANSWER_SECONDS) &&
		    !run_request(host, bytes_slice(&request), by_owner, &answer, &pool, &ignored))
			send_all(*caller, &answer, clock_seconds() + ANSWER_SECONDS);
		pool_release(&pool);
		bytes_release(&answer);
		bytes_release(&request);
		close(*caller);
		free(caller);
		server->caller_count--;
	}
	return NULL;
}

/* To connect takes the right to write. The database's group gets it, if that group may read. */
static int admit_readers(int folder)
{
	struct stat database;
	bool is_shared = !fstatat(folder, CATALOG_DATABASE, &database, 0) &&
		(database.st_mode & S_IRGRP) &&
		!fchownat(folder, SOCKET_NAME, (uid_t)-1, database.st_gid, AT_SYMLINK_NOFOLLOW);

	return fchmodat(folder, SOCKET_NAME, is_shared ? 0660 : 0600, 0);
}

int agent_socket_open(struct agent_socket *server, const char *path, struct node_host *host,
		      struct error *err)
{
	int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct sockaddr_un address = address_in(folder);

	if (folder < 0)
		return error_errno(err, "%s", path);
	/* The folder stays open, and so locked, until the agent exits. */
	if (flock(folder, LOCK_EX | LOCK_NB)) {
		close(folder);
		return error_set(err, -EBUSY, "another agent is using the catalog in %s", path);
	}
	unlinkat(folder, SOCKET_NAME, 0);
	server->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (server->listener < 0 ||
	    bind(server->listener, (struct sockaddr *)&address, sizeof(address)) ||
	    admit_readers(folder) || listen(server->listener, CALLER_LIMIT))
		return error_errno(err, "cannot listen on %s/" SOCKET_NAME, path);
	server->host = host;
	server->callers = queue_create(CALLER_LIMIT);
	if (!server->callers)
		return error_memory(err);
	return thread_start(&server->thread, "commands", answer_callers, server, err);
}

/* The count keeps the queue from filling, so this never waits. */
void agent_socket_accept(struct agent_socket *server, json_t *status)
{
	int fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	char *line = json_dumps(status, 0);
	int *caller = NULL;

	json_decref(status);
	if (fd >= 0 && line && send(fd, line, strlen(line), MSG_NOSIGNAL) > 0 &&
	    server->caller_count < CALLER_LIMIT)
		caller = malloc(sizeof(*caller));
	free(line);
	if (caller) {
		*caller = fd;
		server->caller_count++;
		queue_push(server->callers, caller);
	} else if (fd >= 0) {
		close(fd);
	}
}

void agent_socket_close(struct agent_socket *server)
{
	if (!server->callers)
		return;
	queue_close(server->callers);
	thread_join(&server->thread);
	queue_destroy(server->callers);
}

/* Returns the connection and sets *@status, or returns -1. */
static int reach_agent(const char *path, double seconds, json_t **status)
{
	int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = address_in(folder);
	double deadline = clock_seconds() + seconds;
	char line[16 * KIB];
	ssize_t size = 0;

	if (!connect(fd, (struct sockaddr *)&address, sizeof(address)) &&
	    wait_until(fd, POLLIN, deadline))
		size = recv(fd, line, sizeof(line), 0);
	*status = size > 0 ? json_loadb(line, size, 0, NULL) : NULL;
	if (folder >= 0)
		close(folder);
	if (!*status && fd >= 0)
		close(fd);
	return *status ? fd : -1;
}

json_t *agent_ask_status(const char *folder)
{
	json_t *status;
	int fd = reach_agent(folder, ANSWER_SECONDS, &status);

	if (fd >= 0)
		close(fd);
	return status;
}

bool agent_ask(const char *folder, const struct operation *operation, const void *request,
	       void *result, struct memory_pool *pool)
{
	struct request_header header = { .release = NDPIPE_VERSION, .operation = operation->name };
	struct bytes sent = { 0 }, answer = { 0 };
	bool answered = false;
	struct error ignored;
	struct stat info;
	json_t *status;
	int fd = reach_agent(folder, GREETING_SECONDS, &status);
	double deadline = clock_seconds() + ANSWER_SECONDS;

	if (fd < 0)
		return false;
	json_decref(status);
	/* A request may hold a user's photo, so it goes to nobody but the catalog's owner. */
	if (peer_user(fd) != geteuid() && (stat(folder, &info) || peer_user(fd) != info.st_uid))
		goto out;
	codec_encode(&sent, &header_type, &header);
	codec_encode(&sent, operation->request, request);
	answered =
		send_all(fd, &sent, deadline) && receive_all(fd, &answer, RESULT_LIMIT, deadline);
	if (answer.data && !pool_adopt(pool, answer.data))
		answered = false;
	if (answered)
		answered = !codec_decode(bytes_slice(&answer), operation->result, result, pool,
					 &ignored);
out:
	bytes_release(&sent);
	close(fd);
	return answered;
}
