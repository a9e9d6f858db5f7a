// SPDX-License-Identifier: MIT
#include "daemon/watcher_client.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "daemon/watcher_channel.h"

#define STOP_CHECK_MILLISECONDS 1000

static bool is_ready(int socket, short events, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = socket, .events = events }, 1, milliseconds) > 0;
}

/* The watcher has one more interval after the stop, so that the photos in hand are finished. */
static int await_socket(const struct remote *remote, int socket, short events)
{
	bool stopping;

	do {
		stopping = *remote->stop;
		if (is_ready(socket, events, STOP_CHECK_MILLISECONDS))
			return 0;
	} while (!stopping);
	return -ECANCELED;
}

static int receive(const struct remote *remote, int socket, struct watcher_message *answer, int *fd)
{
	int ret = await_socket(remote, socket, POLLIN);

	if (ret)
		return ret;
	return channel_receive(socket, answer, fd);
}

/* Returns the socket on which the answer will come. */
static int ask(struct remote *remote, enum message_kind kind, const char *path, int64_t number)
{
	struct watcher_message request = { .kind = kind, .number = number };
	int sockets[2], ret;

	ret = await_socket(remote, remote->socket, POLLOUT);
	if (ret)
		return ret;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets))
		return negative_errno();
	text_copy(request.path, path);
	ret = channel_send(remote->socket, &request, sockets[1]);
	close(sockets[1]);
	if (ret)
		close(sockets[0]);
	if (ret)
		return ret;
	return sockets[0];
}

/* Takes over @socket, which may be an error instead. Returns the answer's result. */
static int hear(const struct remote *remote, int socket, struct watcher_message *answer, int *fd)
{
	int ret;

	if (socket < 0)
		return socket;
	ret = receive(remote, socket, answer, fd);
	close(socket);
	if (ret)
		return ret;
	return (int)answer->number;
}

static int open_remotely(struct file_source *files, const char *path,
			 struct ndpipe_version *version)
{
	struct remote *remote = container_of(files, struct remote, files);
	struct watcher_message answer = { 0 };
	int ret, fd = -1;

	ret = hear(remote, ask(remote, version ? ASK_OPEN : ASK_PEEK, path, 0), &answer, &fd);
	if (version)
		*version = answer.version;
	if (ret)
		return ret;
	return fd < 0 ? -EMFILE : fd;
}

static enum object_presence check_remotely(struct source *source, const char *path,
					   size_t mount_length)
{
	struct remote *remote = container_of(source, struct remote, files.source);
	struct watcher_message answer = { 0 };
	int ret =
		hear(remote, ask(remote, ASK_PRESENCE, path, (int64_t)mount_length), &answer, NULL);

	return ret < 0 ? PRESENCE_UNREACHABLE : ret;
}

static int stat_remotely(struct source *source, const char *path, struct stamp *stamp)
{
	int ret = 0, fd = open_remotely(file_source_of(source), path, NULL);
	struct stat info;

	if (fd < 0)
		return fd == -EINVAL ? -EISDIR : fd;
	if (fstat(fd, &info))
		ret = negative_errno();
	else
		*stamp = stamp_from_stat(&info);
	close(fd);
	return ret;
}

static int walk_root(struct remote *remote, enum message_kind kind, struct walk *walk,
		     const char *root, struct error *err)
{
	int ret, socket = ask(remote, kind, root, 0);
	struct watcher_message answer = { 0 };

	if (socket < 0)
		return error_code(err, socket, "cannot reach the watcher");
	while (!(ret = receive(remote, socket, &answer, NULL)) && answer.kind == ANSWER_ENTRY) {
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
	if (!ret)
		ret = (int)answer.number;
	if (ret)
		return error_code(err, ret, "the watcher cannot list %s", root);
	return walk->finish_root ? walk->finish_root(walk, root) : 0;
}

static int walk_remotely(struct source *source, struct walk *walk, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < walk->root_count; i++)
		ret = walk_root(container_of(source, struct remote, files.source), ASK_WALK, walk,
				walk->roots[i], err);
	return ret;
}

struct path_collector {
	struct walk walk;
	struct word_list *paths;
	struct error *err;
};

static int collect_path(struct walk *walk, const struct walk_entry *entry)
{
	struct path_collector *collector = container_of(walk, struct path_collector, walk);

	return word_list_add_copy(collector->paths, entry->path, collector->err);
}

int remote_list_hidden(struct remote *remote, const char *library, struct word_list *paths,
		       struct error *err)
{
	struct path_collector collector = { .walk.visit = collect_path,
					    .paths = paths,
					    .err = err };

	return walk_root(remote, ASK_HIDDEN, &collector.walk, library, err);
}

void remote_init(struct remote *remote, int socket, int module, const atomic_bool *stop)
{
	static const struct source_operations operations = {
		.list = walk_remotely,
		.presence = check_remotely,
		.stat = stat_remotely,
		.read = file_source_read,
		.read_start = file_source_read_start,
	};

	*remote = (struct remote){
		.files = { .source.operations = &operations,
			   .open = open_remotely,
			   .module = module },
		.socket = socket,
		.stop = stop,
	};
}

int remote_ping_start(struct remote *remote)
{
	return is_ready(remote->socket, POLLOUT, 0) ? ask(remote, ASK_PING, "", 0) : -EAGAIN;
}

int remote_ping_finish(int socket)
{
	struct watcher_message answer;
	int ret;

	if (!is_ready(socket, POLLIN, 0))
		return -EAGAIN;
	ret = channel_receive(socket, &answer, NULL);
	close(socket);
	if (ret)
		return ret;
	return (int)answer.number;
}
