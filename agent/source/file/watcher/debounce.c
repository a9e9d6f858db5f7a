// SPDX-License-Identifier: MIT
/* Changes wait here until the file has settled, and until several reports of one have merged. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "source/file/watcher/watcher.h"
#include "module/tags.h"

#define RECHECK_SECONDS 0.5

/* Past this many, a scan is cheaper than remembering them. */
#define CHANGE_LIMIT 100000

struct change {
	const char *path; /* in the same allocation */
	struct change *next;
	double due;
	bool only_if_stale;
};

static int compare_changes(const void *a, const void *b)
{
	return strcmp(((const struct change *)a)->path, ((const struct change *)b)->path);
}

static struct change *find_or_add(struct watcher *watcher, const char *path,
				  const struct change *initial)
{
	struct change **found = tfind(&(struct change){ .path = path }, &watcher->changes,
				      compare_changes),
		      *change;

	if (found)
		return *found;
	change = watcher->change_count < CHANGE_LIMIT ? malloc(sizeof(*change) + strlen(path) + 1) :
							NULL;
	if (!change)
		return NULL;
	*change = *initial;
	change->path = memcpy(change + 1, path, strlen(path) + 1);
	if (!tsearch(change, &watcher->changes, compare_changes)) {
		free(change);
		return NULL;
	}
	*watcher->last_change = change;
	watcher->last_change = &change->next;
	watcher->change_count++;
	return change;
}

void changes_add(struct watcher *watcher, const char *path, double delay, bool tagged)
{
	struct change initial = { .due = clock_seconds() + delay, .only_if_stale = tagged },
		      *change;

	pthread_mutex_lock(&watcher->lock);
	change = find_or_add(watcher, path, &initial);
	if (change) {
		change->due = MIN(change->due, initial.due);
		change->only_if_stale &= tagged;
	}
	pthread_mutex_unlock(&watcher->lock);
	if (change)
		eventfd_write(watcher->wake, 1);
	else
		watcher_notify(watcher, CHANGE_UNKNOWN, "");
}

/* A read lease is refused exactly when somebody has the file open for writing. */
bool changes_unsettled(const struct watcher *watcher, int fd)
{
	struct stat info;
	time_t age;

	if (fstat(fd, &info))
		return false;
	age = time(NULL) - info.st_ctime;
	if (llabs(age) >= watcher->config->settle_seconds)
		return false;
	if (!fcntl(fd, F_SETLEASE, F_RDLCK)) {
		fcntl(fd, F_SETLEASE, F_UNLCK);
		return false;
	}
	/* Where leases are not to be had, a moment's quiet has to do. */
	return errno == EAGAIN || age < 2;
}

static void release(struct watcher *watcher, const struct change *change)
{
	int fd = libraries_open(watcher->config, change->path);
	struct ndpipe_version version;
	bool stale;

	if (fd == -EXDEV)
		watcher_notify(watcher, CHANGE_HIDDEN, "");
	if (fd < 0) { /* gone, or a folder: the worker will see which */
		watcher_notify(watcher, CHANGE_PATH, change->path);
		return;
	}
	stale = watcher->module >= 0 && !tags_identify(fd, &version) &&
		tags_query(watcher->module, &version) > 0;
	if (change->only_if_stale && !stale)
		goto out;
	if (changes_unsettled(watcher, fd))
		changes_add(watcher, change->path, RECHECK_SECONDS, change->only_if_stale);
	else if (stale || watcher->config->is_photo_name(change->path) ||
		 watcher->config->sniff(fd, &(enum ndpipe_format){ 0 }))
		watcher_notify(watcher, stale ? CHANGE_REWRITTEN : CHANGE_PATH, change->path);
out:
	close(fd);
}

double changes_release(struct watcher *watcher)
{
	struct change *due = NULL, **last_due = &due, **link = &watcher->first_change, *change;
	double now = clock_seconds(), wait = -1;

	pthread_mutex_lock(&watcher->lock);
	while ((change = *link)) {
		if (change->due > now) {
			wait = wait < 0 ? change->due - now : MIN(wait, change->due - now);
			link = &change->next;
			continue;
		}
		tdelete(change, &watcher->changes, compare_changes);
		watcher->change_count--;
		*link = change->next;
		change->next = NULL;
		*last_due = change;
		last_due = &change->next;
	}
	watcher->last_change = link;
	pthread_mutex_unlock(&watcher->lock);

	while ((change = due)) {
		due = change->next;
		release(watcher, change);
		free(change);
	}
	return wait;
}
