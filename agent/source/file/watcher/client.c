// SPDX-License-Identifier: MIT
#include "source/file/watcher/client.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "source/file/watcher/channel.h"

#define STOP_CHECK_MILLISECONDS 1000

static bool is_ready(int socket, short events, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = socket, .events = events }, 1, milliseconds) > 0;
}

/* The watcher has one more interval after the stop, so that the photos in hand are finished. */
static int await_socket(const struct watcher_client *client, int socket, short events)
{
	bool stopping;

	do {
		stopping = *client->stop;
		if (is_ready(socket, events, STOP_CHECK_MILLISECONDS))
			return 0;
	} while (!stopping);
	return -ECANCELED;
}

static int receive(const struct watcher_client *client, int socket, struct watcher_message *answer,
		   int *fd)
{
	int ret = await_socket(client, socket, POLLIN);

	if (ret)
		return ret;
	return channel_receive(socket, answer, fd);
}

/* Returns the socket on which the answer will come. */
static int ask(struct watcher_client *client, enum message_kind kind, const char *path,
	       int64_t number)
{
	struct watcher_message request = { .kind = kind, .number = number };
	int sockets[2], ret;

	ret = await_socket(client, client->socket, POLLOUT);
	if (ret)
		return ret;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets))
		return negative_errno();
	text_copy(request.path, path);
	ret = channel_send(client->socket, &request, sockets[1]);
	close(sockets[1]);
	if (!ret)
		return sockets[0];
	close(sockets[0]);
	return ret;
}

/* Takes over @socket, which may be an error instead. Returns the answer's result. */
static int await_answer(const struct watcher_client *client, int socket,
			struct watcher_message *answer, int *fd)
{
	int ret;

	if (socket < 0)
		return socket;
	ret = receive(client, socket, answer, fd);
	close(socket);
	if (ret)
		return ret;
	return (int)answer->number;
}

static int client_open(struct file_source *files, const char *path, struct ndpipe_version *version)
{
	struct watcher_client *client = container_of(files, struct watcher_client, files);
	struct watcher_message answer = { 0 };
	int ret, fd = -1;

	ret = await_answer(client, ask(client, version ? ASK_OPEN : ASK_PEEK, path, 0), &answer,
			   &fd);
	if (version)
		*version = answer.version;
	if (ret)
		return ret;
	return fd < 0 ? -EMFILE : fd;
}

static enum object_presence client_presence(struct source *source, const char *path,
					    size_t mount_length)
{
	struct watcher_client *client = container_of(source, struct watcher_client, files.source);
	struct watcher_message answer = { 0 };
	int ret = await_answer(client, ask(client, ASK_PRESENCE, path, (int64_t)mount_length),
			       &answer, NULL);

	return ret < 0 ? PRESENCE_UNREACHABLE : ret;
}

static int client_stat(struct source *source, const char *path, struct stamp *stamp)
{
	int ret = 0, fd = client_open(file_source_of(source), path, NULL);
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

static int walk_root(struct watcher_client *client, enum message_kind kind, struct walk *walk,
		     const char *root, struct error *err)
{
	int ret, socket = ask(client, kind, root, 0);
	struct watcher_message answer = { 0 };

	if (socket < 0)
		return error_code(err, socket, "cannot reach the watcher");
	while (!(ret = receive(client, socket, &answer, NULL)) && answer.kind == ANSWER_ENTRY) {
		struct walk_entry entry = {
			.path = answer.path,
			.mount_length = answer.number,
			.named = answer.named,
			.folder = answer.folder,
			.problem = *answer.problem ? answer.problem : NULL,
			.stamp = answer.stamp,
			.device = answer.device,
		};

		ret = walk->visit(walk, &entry);
		if (ret) {
			close(socket);
			return ret;
		}
	}
	close(socket);
	if (!ret && answer.number == -EXDEV) /* a link to a folder, which is not followed */
		return 0;
	if (!ret)
		ret = (int)answer.number;
	if (ret)
		return error_code(err, ret, "the watcher cannot list %s", root);
	return walk->finish_root ? walk->finish_root(walk, root) : 0;
}

static int client_list(struct source *source, struct walk *walk, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < walk->root_count; i++)
		ret = walk_root(container_of(source, struct watcher_client, files.source), ASK_WALK,
				walk, walk->roots[i], err);
	return ret;
}

static int next_change(struct source *source, struct source_change *change)
{
	struct watcher_message news;
	int ret = channel_receive(source->changes, &news, NULL);

	if (ret)
		return ret;
	change->kind = news.change;
	change->number = news.number;
	text_copy(change->path, news.path);
	return 0;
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

int watcher_client_list_hidden(struct watcher_client *client, const char *library,
			       struct word_list *paths, struct error *err)
{
	struct path_collector collector = { .walk.visit = collect_path,
					    .paths = paths,
					    .err = err };

	return walk_root(client, ASK_HIDDEN, &collector.walk, library, err);
}

void watcher_client_init(struct watcher_client *client, int socket, int module,
			 const atomic_bool *stop)
{
	static const struct source_operations operations = {
		.list = client_list,
		.presence = client_presence,
		.stat = client_stat,
		.read = file_source_read,
		.read_start = file_source_read_start,
		.read_many = file_source_read_many,
		.next_change = next_change,
		.acknowledge = file_source_acknowledge,
	};

	*client = (struct watcher_client){
		.files = { .source = { .operations = &operations, .changes = socket },
			   .open = client_open,
			   .module = module },
		.socket = socket,
		.stop = stop,
	};
}

int watcher_client_ping_start(struct watcher_client *client)
{
	return is_ready(client->socket, POLLOUT, 0) ? ask(client, ASK_PING, "", 0) : -EAGAIN;
}

int watcher_client_ping_finish(int socket)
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
