// SPDX-License-Identifier: MIT
#include "daemon/health.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/features.h"

#define WATCHER_SECONDS 10
#define LISTENER_SECONDS 60 /* it may have a great many changed files to open */
#define CHECK_SECONDS 10 /* for this thread's own look at the database's file */
#define STOP_NOTICE_SECONDS 5
#define STOP_SECONDS 60 /* less than the 90 after which systemd kills it with no word of why */

static void ping_watcher(struct monitor *monitor)
{
	int answer = monitor->ping < 0 ? -EAGAIN : watcher_client_ping_finish(monitor->ping);

	if (answer != -EAGAIN || monitor->ping < 0)
		monitor->ping = watcher_client_ping_start(&monitor->agent_state->watcher);
	monitor->watcher_seconds = answer < 0 ? monitor->watcher_seconds + 1 : 0;
	monitor->listener_seconds = MAX(answer, 0);
	monitor->watcher_silent = monitor->watcher_seconds >= WATCHER_SECONDS;
}

static int check_database(struct monitor *monitor, struct error *err)
{
	struct stat opened, now;

	pthread_mutex_lock(&monitor->lock);
	opened = monitor->opened;
	pthread_mutex_unlock(&monitor->lock);
	if (!opened.st_ino)
		return 0;
	if (stat(monitor->database, &now))
		return error_errno(err, "the catalog's database %s is gone", monitor->database);
	if (now.st_ino != opened.st_ino || now.st_dev != opened.st_dev)
		return error_set(err, -ESTALE,
				 "%s was replaced while the agent had it open: restart the agent",
				 monitor->database);
	return 0;
}

/* Under the lock. While the main thread is busy it takes no news, which holds up the listener. */
static void check_waits(const struct monitor *monitor, struct error *trouble)
{
	if (monitor->watcher_silent)
		error_format(
			trouble,
			"waiting for the watcher, process %d, which has not answered for %d s: "
			"it is stopped, or a library's filesystem hangs",
			getppid(), WATCHER_SECONDS);
	else if (monitor->awaited && monitor->awaited_seconds >= monitor->awaited_limit)
		error_format(trouble, "waiting for %s, for over %d s", monitor->awaited,
			     monitor->awaited_limit);
	else if (!monitor->awaited && monitor->listener_seconds >= LISTENER_SECONDS)
		error_format(trouble,
			     "waiting for a library's filesystem: "
			     "the watcher has passed on no change for %d s",
			     LISTENER_SECONDS);
	else
		*trouble = monitor->catalog_error;
}

static void check_health(struct monitor *monitor)
{
	struct error trouble = { 0 };
	bool changed;

	ping_watcher(monitor);
	check_database(monitor, &trouble);

	pthread_mutex_lock(&monitor->lock);
	monitor->awaited_seconds++;
	if (!*trouble.message)
		check_waits(monitor, &trouble);
	changed = strcmp(trouble.message, monitor->trouble.message) != 0;
	monitor->trouble = trouble;
	pthread_mutex_unlock(&monitor->lock);

	if (changed && *trouble.message)
		log_error("%s", trouble.message);
	else if (changed)
		log_note("the agent is working again");
	monitor->troubled = *trouble.message;
	monitor->checked_at = clock_seconds();
}

/* Exiting loses only the work in hand, since the catalog is sound after any kill. */
static void check_stopping(struct monitor *monitor)
{
	const char *awaited;

	pthread_mutex_lock(&monitor->lock);
	awaited = monitor->awaited ?: "its main thread";
	pthread_mutex_unlock(&monitor->lock);

	monitor->stop_seconds++;
	if (monitor->stop_seconds == STOP_NOTICE_SECONDS)
		log_note("stopping: waiting for %s, for %d s at most", awaited, STOP_SECONDS);
	if (monitor->stop_seconds < STOP_SECONDS)
		return;
	log_error("stopping without %s, after waiting for %d s", awaited, STOP_SECONDS);
	_exit(EXIT_FAILURE);
}

static void *run_monitor(void *argument)
{
	struct monitor *monitor = argument;
	struct pollfd inputs[] = { { .fd = monitor->signals, .events = POLLIN },
				   { .fd = monitor->quit_event, .events = POLLIN } };
	struct pollfd *signals = &inputs[0], *quit = &inputs[1];

	while (!quit->revents) {
		if (signals->revents) {
			monitor->agent_state->stop = true;
			catalog_cancel_waits();
			eventfd_write(monitor->stop_event, 1);
			signals->fd = -1;
		}
		if (monitor->agent_state->stop)
			check_stopping(monitor);
		else
			check_health(monitor);
		poll(inputs, ARRAY_SIZE(inputs), 1000);
	}
	return NULL;
}

int monitor_start(struct monitor *monitor, struct agent_state *agent_state, struct error *err)
{
	sigset_t signals;
	int ret;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	*monitor = (struct monitor){
		.agent_state = agent_state,
		.signals = signalfd(-1, &signals, SFD_CLOEXEC),
		.stop_event = eventfd(0, EFD_CLOEXEC),
		.quit_event = eventfd(0, EFD_CLOEXEC),
		.ping = -EAGAIN,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (monitor->signals < 0 || monitor->stop_event < 0 || monitor->quit_event < 0)
		return error_errno(err, "cannot wait for signals");
	ret = path_format(monitor->database, err, "%s/" CATALOG_DATABASE, agent_state->state);
	if (ret)
		return ret;
	monitor->checked_at = clock_seconds();
	return thread_start(&monitor->thread, "monitor", run_monitor, monitor, err);
}

void monitor_stop(struct monitor *monitor)
{
	eventfd_write(monitor->quit_event, 1);
	thread_join(&monitor->thread);
	if (monitor->ping >= 0)
		close(monitor->ping);
	close(monitor->signals);
	close(monitor->stop_event);
	close(monitor->quit_event);
}

int monitor_note_database(struct monitor *monitor, struct error *err)
{
	struct stat info;

	if (stat(monitor->database, &info))
		return error_errno(err, "%s", monitor->database);
	pthread_mutex_lock(&monitor->lock);
	monitor->opened = info;
	pthread_mutex_unlock(&monitor->lock);
	return 0;
}

/* The oldest, since new photos' features are written afresh after the files have been deleted. */
static int read_oldest_features(struct catalog *catalog, struct error *err)
{
	struct backbone backbone = { 0 };
	int64_t *contents = NULL;
	const half *features;
	size_t count = 0;
	int ret;

	ret = catalog_begin_read(catalog, err);
	if (!ret)
		ret = backbone_find_default(catalog, &backbone, err);
	if (ret > 0 && backbone.slots)
		ret = features_list(catalog, backbone.id, 0, 1, &contents, &count, err);
	if (!ret && count)
		ret = features_read(catalog, &backbone, contents[0], &features, err);
	free(contents);
	return catalog_end(catalog, MIN(ret, 0), err);
}

void monitor_probe_catalog(struct monitor *monitor)
{
	struct catalog *catalog;
	struct error err;
	int ret;

	/* Another file must not be opened beside this one's write-ahead log. */
	if (check_database(monitor, &err))
		return;
	ret = catalog_open(&catalog, monitor->agent_state->state, CATALOG_PEEK, &err);
	if (!ret)
		ret = catalog_check_writable(catalog, &err);
	if (!ret)
		ret = read_oldest_features(catalog, &err);
	catalog_close(catalog);

	pthread_mutex_lock(&monitor->lock);
	monitor->catalog_error = ret < 0 ? err : (struct error){ 0 };
	pthread_mutex_unlock(&monitor->lock);
}

void monitor_await(struct monitor *monitor, const char *what, int seconds)
{
	pthread_mutex_lock(&monitor->lock);
	monitor->awaited = what;
	monitor->awaited_seconds = 0;
	monitor->awaited_limit = seconds;
	pthread_mutex_unlock(&monitor->lock);
}

bool monitor_is_healthy(const struct monitor *monitor)
{
	return !monitor->troubled && clock_seconds() < monitor->checked_at + CHECK_SECONDS;
}

struct error monitor_trouble(struct monitor *monitor)
{
	struct error trouble;

	pthread_mutex_lock(&monitor->lock);
	trouble = monitor->trouble;
	pthread_mutex_unlock(&monitor->lock);
	return trouble;
}
