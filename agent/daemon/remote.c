// SPDX-License-Identifier: MIT
#include "daemon/remote.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "daemon/channel.h"

/* Returns the socket on which the answer will come. */
static int ask(struct remote *remote, enum message_kind kind, const char *path, int64_t number)
{
	struct message request = { .kind = kind, .number = number };
	int sockets[2], ret;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets))
		return negative_errno();
	text_copy(request.path, path);
	ret = channel_send(remote->socket, &request, sockets[1]);
	close(sockets[1]);
	if (ret)
		close(sockets[0]);
	return ret ?: sockets[0];
}

/* Takes over @socket, which may be an error instead. Returns the answer's result. */
static int hear(int socket, struct message *answer, int *fd)
{
	int ret;

	if (socket < 0)
		return socket;
	ret = channel_receive(socket, answer, fd);
	close(socket);
	return ret ?: (int)answer->number;
}

static int open_remotely(struct access *access, const char *path, struct ndpipe_version *version)
{
	struct remote *remote = container_of(access, struct remote, access);
	struct message answer = { 0 };
	int ret, fd = -1;

	ret = hear(ask(remote, version ? ASK_OPEN : ASK_PEEK, path, 0), &answer, &fd);
	if (version)
		*version = answer.version;
	return ret ?: (fd < 0 ? -EMFILE : fd);
}

static enum presence check_remotely(struct access *access, const char *path, size_t mount_length)
{
	struct remote *remote = container_of(access, struct remote, access);
	struct message answer = { 0 };
	int ret = hear(ask(remote, ASK_PRESENCE, path, (int64_t)mount_length), &answer, NULL);

	return ret < 0 ? PRESENCE_UNREACHABLE : ret;
}

static int walk_root(struct remote *remote, struct walk *walk, const char *root, struct error *err)
{
	int ret, socket = ask(remote, ASK_WALK, root, 0);
	struct message answer;

	if (socket < 0)
		return error_code(err, socket, "cannot reach the watcher");
	while (!(ret = channel_receive(socket, &answer, NULL)) && answer.kind == ANSWER_ENTRY) {
		struct walk_entry entry = {
			.path = answer.path,
			.mount_length = answer.number,
			.named = answer.named,
			.folder = answer.folder,
			.problem = *answer.problem ? answer.problem : NULL,
			.info = answer.info,
		};

		ret = walk->visit(walk, &entry);
		if (ret) {
			close(socket);
			return ret;
		}
	}
	close(socket);
	if (!ret &&
	    answer.number == -EXDEV) /* a link to a folder, which the agent does not follow */
		return 0;
	ret = ret ?: (int)answer.number;
	if (ret)
		return error_code(err, ret, "the watcher cannot list %s", root);
	return walk->finish_root ? walk->finish_root(walk, root) : 0;
}

static int walk_remotely(struct access *access, struct walk *walk, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < walk->root_count; i++)
		ret = walk_root(container_of(access, struct remote, access), walk, walk->roots[i],
				err);
	return ret;
}

void remote_init(struct remote *remote, int socket, int module)
{
	*remote =
		(struct remote){ { open_remotely, check_remotely, walk_remotely, module }, socket };
}
