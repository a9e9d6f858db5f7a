// SPDX-License-Identifier: MIT
/*
 * Hearing of changes, from three sides. fanotify is first to know of an ordinary upload, and
 * alone knows of renames and deletions. The module alone sees writes that raise no event, such as
 * stores to a mapping. A scan catches whatever both have missed.
 */
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/fanotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "source/file/watcher/watcher.h"
#include "module/tags.h"

/* Long enough for the two halves of a rename to arrive. */
#define GATHER_SECONDS 0.05

/* Reading a photo flushes it, which raises a tag event: let the worker acknowledge it first. */
#define OWN_FLUSH_SECONDS 2.0

#define RESCAN_WATCHED_SECONDS (24 * 3600)
#define RESCAN_UNWATCHED_SECONDS 60

#define FANOTIFY_EVENTS (FAN_CLOSE_WRITE | FAN_CREATE | FAN_DELETE | FAN_MOVE | FAN_ONDIR)

void watcher_notify(struct watcher *watcher, enum change_kind kind, const char *path)
{
	struct watcher_message message = { .kind = NEWS, .change = kind };

	watcher->pings = 0;
	text_copy(message.path, path);
	if (kind != CHANGE_UNKNOWN || !watcher->config->no_scan)
		channel_send(watcher->socket, &message, -1);
}

static bool is_attached(const struct watcher *watcher, const struct volume *volume)
{
	return watcher->module >= 0 &&
		tags_query(watcher->module, &(struct ndpipe_version){ .device = volume->device }) !=
		-ENODEV;
}

static void handle_tag(void *context, const struct ndpipe_version *version)
{
	struct watcher *watcher = context;
	char real[PATH_MAX], path[PATH_MAX];
	bool ours = false, nameless = false;

	for (size_t i = 0; i < watcher->volume_count; i++) {
		int ret;

		if (watcher->volumes[i].device != version->device)
			continue;
		ours = true;
		ret = volume_resolve_inode(&watcher->volumes[i], version->inode,
					   version->generation, real);
		nameless |= ret && ret != -ESTALE && ret != -ENOENT;
		if (!ret && libraries_name(watcher->config, real, path)) {
			changes_add(watcher, path,
				    watcher->methods & WATCH_FANOTIFY ? OWN_FLUSH_SECONDS :
									GATHER_SECONDS,
				    true);
			return;
		}
	}
	if (nameless)
		channel_send(watcher->socket,
			     &(struct watcher_message){ .kind = NEWS,
							.change = CHANGE_INODE,
							.number = (int64_t)version->inode },
			     -1);
	else if (ours) /* deleted, or in no library */
		tags_acknowledge(watcher->module, version);
}

/* Whatever was missed is either a stale tag or something that a scan finds. */
static void reconcile(struct watcher *watcher)
{
	for (size_t i = 0; watcher->module >= 0 && i < watcher->volume_count; i++)
		tags_visit_stale(watcher->module, watcher->volumes[i].device, handle_tag, watcher);
	watcher_notify(watcher, CHANGE_UNKNOWN, "");
}

/* One mark covers a whole filesystem, however many folders it has. */
static bool mark_volume(struct watcher *watcher, const struct volume *volume)
{
	static bool warned;

	if (!fanotify_mark(watcher->fanotify, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, FANOTIFY_EVENTS,
			   AT_FDCWD, volume->path))
		return true;
	if (!warned && !watcher->config->no_fanotify)
		log_warning(
			"fanotify cannot watch %s (%s), so changes there wait for the next scan",
			volume->path, strerrordesc_np(watcher->fanotify < 0 ? EPERM : errno));
	warned = true;
	return false;
}

/* Look again at which filesystems the libraries are on. Returns whether that has changed. */
static bool update_volumes(struct watcher *watcher)
{
	struct watcher_message news = { .kind = NEWS, .change = CHANGE_METHODS };
	bool changed, marked = true;
	struct volume *volumes;
	size_t count;

	libraries_volumes(watcher->config, &volumes, &count);
	changed = count != watcher->volume_count;
	for (size_t i = 0; i < count; i++) {
		changed = changed || volumes[i].device != watcher->volumes[i].device;
		marked &= mark_volume(watcher, &volumes[i]);
		news.number |= is_attached(watcher, &volumes[i]) ? WATCH_MODULE : 0;
	}
	free(watcher->volumes);
	watcher->volumes = volumes;
	watcher->volume_count = count;

	news.number |= (marked && count ? WATCH_FANOTIFY : 0) |
		(watcher->config->no_scan ? 0 : WATCH_SCAN);
	changed |= news.number != watcher->methods;
	watcher->methods = news.number;
	if (changed)
		channel_send(watcher->socket, &news, -1);
	return changed;
}

/* These two return whether something may have been missed. */
static bool read_tags(struct watcher *watcher)
{
	struct ndpipe_event events[256];
	ssize_t size = read(watcher->module, events, sizeof(events));
	bool missed = false;

	for (ssize_t i = 0; i < size / (ssize_t)sizeof(events[0]); i++) {
		if (events[i].type == NDPIPE_EVENT_WRITTEN)
			handle_tag(watcher, &events[i].version);
		else if (events[i].type == NDPIPE_EVENT_SIGHTED &&
			 !(watcher->methods & WATCH_FANOTIFY))
			watcher_notify(watcher, CHANGE_UNKNOWN, "");
		else if (events[i].type == NDPIPE_EVENT_ATTACHED ||
			 events[i].type == NDPIPE_EVENT_DETACHED)
			update_volumes(watcher);
		missed |= events[i].type == NDPIPE_EVENT_LOST ||
			events[i].type == NDPIPE_EVENT_ATTACHED;
	}
	return missed;
}

/* An event names a folder by its handle, and then an entry of that folder. */
static void handle_entry(struct watcher *watcher, struct fanotify_event_info_fid *about)
{
	struct file_handle *folder = (struct file_handle *)about->handle;
	const char *name = (const char *)folder->f_handle + folder->handle_bytes;
	char parent[PATH_MAX], real[PATH_MAX], path[PATH_MAX];
	struct error ignored;

	if (watcher->config->is_sidecar_name(name))
		return;
	for (size_t i = 0; i < watcher->volume_count; i++) {
		if (memcmp(&watcher->volumes[i].info.f_fsid, &about->fsid, sizeof(about->fsid)) !=
			    0 ||
		    volume_resolve(&watcher->volumes[i], folder, parent))
			continue;
		if (filter_is_cache_marker(name) &&
		    libraries_reach_by_name(watcher->config, parent)) {
			watcher_notify(watcher, CHANGE_HIDDEN, "");
			return;
		}
		if (!path_format(real, &ignored, "%s/%s", parent[1] ? parent : "", name) &&
		    libraries_name(watcher->config, real, path)) {
			changes_add(watcher, path, GATHER_SECONDS, false);
			return;
		}
	}
}

static bool read_fanotify(struct watcher *watcher)
{
	uint32_t buffer[4 * KIB];
	ssize_t size = read(watcher->fanotify, buffer, sizeof(buffer));
	struct fanotify_event_metadata event;
	bool missed = false;

	/* Events are aligned to only four bytes. */
	for (char *at = (char *)buffer; at < (char *)buffer + MAX(size, 0); at += event.event_len) {
		memcpy(&event, at, sizeof(event));
		missed |= !!(event.mask & FAN_Q_OVERFLOW);
		if (event.event_len > event.metadata_len)
			handle_entry(watcher,
				     (struct fanotify_event_info_fid *)(at + event.metadata_len));
	}
	return missed;
}

static double rescan_interval(const struct watcher *watcher)
{
	int usual = watcher->methods & WATCH_FANOTIFY ? RESCAN_WATCHED_SECONDS :
							RESCAN_UNWATCHED_SECONDS;

	return (double)(watcher->config->rescan_seconds ?: usual);
}

static void *listen_for_changes(void *argument)
{
	struct watcher *watcher = argument;
	enum {
		TAGS,
		FANOTIFY,
		MOUNTS,
		WAKE
	};
	struct pollfd inputs[] = {
		[TAGS] = { .fd = watcher->module, .events = POLLIN },
		[FANOTIFY] = { .fd = watcher->fanotify, .events = POLLIN },
		[MOUNTS] = { .fd = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC),
			     .events = POLLPRI },
		[WAKE] = { .fd = watcher->wake, .events = POLLIN },
	};
	double next_scan = 0;

	for (;;) {
		double wait = changes_release(watcher),
		       until_scan = fmax(next_scan - clock_seconds(), 0);
		bool missed = false;

		poll(inputs, ARRAY_SIZE(inputs),
		     (int)ceil(1000 * fmin(wait < 0 ? 3600 : wait, until_scan)));
		watcher->pings = 0;
		if (inputs[WAKE].revents)
			eventfd_read(watcher->wake, &(eventfd_t){ 0 });
		if (inputs[MOUNTS].revents || !until_scan)
			missed = update_volumes(watcher) || !until_scan;
		if (inputs[FANOTIFY].revents)
			missed |= read_fanotify(watcher);
		if (inputs[TAGS].revents)
			missed |= read_tags(watcher);
		if (missed) {
			reconcile(watcher);
			next_scan = clock_seconds() + rescan_interval(watcher);
		}
	}
	return NULL;
}

int watcher_start(struct watcher *watcher, struct error *err)
{
	int ret;

	pthread_mutex_init(&watcher->lock, NULL);
	watcher->last_change = &watcher->first_change;
	watcher->fanotify = -1;
	if (!watcher->config->no_fanotify)
		watcher->fanotify =
			fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_DFID_NAME, O_RDONLY);
	watcher->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (watcher->wake < 0)
		return error_errno(err, "cannot start the watcher");
	ret = thread_start(NULL, "service", watcher_serve, watcher, err);
	if (ret)
		return ret;
	return thread_start(NULL, "listener", listen_for_changes, watcher, err);
}
