// SPDX-License-Identifier: MIT
/* The watcher's answers to the worker, which may see what is in the libraries and nothing else. */
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "source/file/watcher/watcher.h"
#include "module/tags.h"
#include "source/file/mount.h"
#include "source/file/walk.h"

/* A walk has a thread of its own, since it goes only as fast as the worker labels. */
struct walk_thread {
	struct walk walk;
	struct watcher *watcher;
	struct watcher_message request;
	int socket;
};

/* Have the module watch the file's extents. @version's sequence stays 0 if it cannot. */
static void tag(const struct watcher *watcher, int fd, bool even_if_tagged,
		struct ndpipe_version *version)
{
	enum ndpipe_format format = NDPIPE_FORMAT_UNKNOWN;
	int found;

	if (watcher->module < 0 || tags_identify(fd, version))
		return;
	found = tags_query(watcher->module, version);
	if (found != -ENOENT && (found < 0 || !even_if_tagged))
		return;
	/* A scan does not read a photo that is unchanged, not even to learn its format. */
	if (even_if_tagged)
		watcher->config->sniff(fd, &format);
	if (!tags_register(watcher->module, fd, format))
		tags_query(watcher->module, version);
}

static int open_file(struct watcher *watcher, const struct watcher_message *request,
		     struct ndpipe_version *version)
{
	int fd = libraries_open(watcher->config, request->path);

	if (fd < 0 || request->kind == ASK_PEEK)
		return fd;
	if (changes_unsettled(watcher, fd)) {
		changes_add(watcher, request->path, 0, false);
		close(fd);
		return -ETXTBSY;
	}
	tag(watcher, fd, true, version);
	return fd;
}

static void tag_existing(const struct watcher *watcher, const struct walk_entry *entry)
{
	struct ndpipe_version version = { .device = entry->device };
	int fd;

	if (watcher->module < 0 || entry->problem || !watcher->config->is_photo_name(entry->path) ||
	    tags_query(watcher->module, &version) == -ENODEV)
		return;
	fd = libraries_open(watcher->config, entry->path);
	if (fd < 0)
		return;
	tag(watcher, fd, false, &version);
	close(fd);
}

static int send_entry(struct walk *walk, const struct walk_entry *entry)
{
	struct walk_thread *self = container_of(walk, struct walk_thread, walk);
	struct watcher_message answer = {
		.kind = ANSWER_ENTRY,
		.number = (int64_t)entry->mount_length,
		.named = entry->named,
		.folder = entry->folder,
		.stamp = entry->stamp,
		.device = entry->device,
	};

	tag_existing(self->watcher, entry);
	text_copy(answer.problem, entry->problem);
	text_copy(answer.path, entry->path);
	return channel_send(self->socket, &answer, -1);
}

static int ignore_entry(struct walk *walk, const struct walk_entry *entry)
{
	return 0;
}

static int send_if_hidden(struct walk *walk, const char *path, bool excluded)
{
	struct walk_thread *self = container_of(walk, struct walk_thread, walk);
	struct watcher_message answer = { .kind = ANSWER_ENTRY };
	struct filter by_name = *walk->filter;

	by_name.by_name_only = true;
	if (excluded ? filter_excludes(&by_name, path, true) :
		       !libraries_refuse_link(self->watcher->config, path))
		return 0;
	text_copy(answer.path, path);
	return channel_send(self->socket, &answer, -1);
}

static void *run_walk(void *argument)
{
	struct walk_thread *self = argument;
	struct watcher_message done = { .kind = ANSWER_DONE };
	struct error ignored;

	self->walk = (struct walk){
		.roots = (char *[]){ self->request.path },
		.root_count = 1,
		.filter = &self->watcher->config->filter,
		.plain_folders = true,
		.visit = send_entry,
	};
	if (self->request.kind == ASK_HIDDEN) {
		self->walk.names_only = true;
		self->walk.visit = ignore_entry;
		self->walk.notice = send_if_hidden;
	}
	done.number = walk_run(&self->walk, &ignored);
	channel_send(self->socket, &done, -1);
	close(self->socket);
	free(self);
	return NULL;
}

static bool is_own_name(const struct watcher_config *config, const char *path)
{
	char real[PATH_MAX], named[PATH_MAX];

	for (size_t i = 0; i < config->libraries.count; i++)
		if (!strcmp(path, config->libraries.words[i]))
			return true;
	return realpath(path, real) && libraries_name(config, real, named) && !strcmp(named, path);
}

/* On success the walk's thread takes over @socket. */
static int start_walk(struct watcher *watcher, const struct watcher_message *request, int socket)
{
	const char *path = request->path;
	struct walk_thread *self;
	struct error ignored;
	struct stat info;
	int ret;

	/* Through a link, a folder would be listed twice, or be outside the libraries. */
	if (!stat(path, &info) && S_ISDIR(info.st_mode) && !is_own_name(watcher->config, path))
		return -EXDEV;
	self = malloc(sizeof(*self));
	if (!self)
		return -ENOMEM;
	*self = (struct walk_thread){ .watcher = watcher, .request = *request, .socket = socket };
	ret = thread_start(NULL, "walk", run_walk, self, &ignored);
	if (ret)
		free(self);
	return ret;
}

static void answer(struct watcher *watcher, const struct watcher_message *request, int socket)
{
	struct watcher_message done = { .kind = ANSWER_DONE };
	int fd = -1;

	if (request->kind == ASK_PING) {
		done.number = watcher->pings++;
		eventfd_write(watcher->wake, 1);
	} else if (!libraries_contain(watcher->config, request->path)) {
		done.number = -EXDEV;
	} else if (request->kind == ASK_PEEK || request->kind == ASK_OPEN) {
		fd = open_file(watcher, request, &done.version);
		done.number = MIN(fd, 0);
	} else if (request->kind == ASK_PRESENCE) {
		done.number = mount_check_presence(
			request->path, MIN((size_t)request->number, strlen(request->path)));
	} else if (request->kind == ASK_WALK || request->kind == ASK_HIDDEN) {
		done.number = start_walk(watcher, request, socket);
		if (!done.number)
			return;
	} else {
		done.number = -EPROTO;
	}
	channel_send(socket, &done, fd);
	if (fd >= 0)
		close(fd);
	close(socket);
}

void *watcher_serve(void *argument)
{
	struct watcher *watcher = argument;
	struct watcher_message request;
	int socket;

	while (!channel_receive(watcher->socket, &request, &socket))
		if (socket >= 0)
			answer(watcher, &request, socket);
	return NULL;
}
