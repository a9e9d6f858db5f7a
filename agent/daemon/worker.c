// SPDX-License-Identifier: MIT
#include "daemon/worker.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/crash_notes.h"
#include "daemon/photos_in_libraries.h"
#include "daemon/labelling_thread.h"
#include "daemon/node_host.h"
#include "daemon/health.h"
#include "daemon/agent_socket.h"
#include "daemon/auto_train.h"
#include "exchange/records.h"
#include "http/server.h"

/* How soon "ndpipe model use" takes effect. */
#define MODEL_CHECK_SECONDS 5

/* How long the main thread may wait for each, before the agent counts as failing. */
#define CATALOG_SECONDS 30
#define MODEL_SECONDS 3600

/* How long the start waits for the hidden paths, if it has those of the last run. */
#define LISTING_SECONDS 30

struct worker {
	struct agent_state agent_state;
	struct catalog *catalog;
	struct labelling_thread news, scans;
	struct thread auto_train; /* on its own; in a cluster, the node does that work */
	struct agent_socket commands;
	struct cluster_node *node;
	struct http_agent agent;
	struct server *server;
	uint64_t watchdog_microseconds;
	struct monitor monitor;
	struct error model_error; /* why the default cannot be loaded; under the state's lock */
	atomic_uint methods;
	bool found; /* a photo with the inode that was asked about */
};

static int reread_photo(void *context, const struct photo *photo)
{
	struct worker *worker = context;
	const struct word_list *libraries = &worker->agent_state.config->libraries;

	for (size_t i = 0; i < libraries->count; i++)
		if (path_within(photo->path, libraries->words[i]))
			worker->found |= labelling_thread_add(&worker->news, photo->path, true);
	return 0;
}

static const char *methods_text(unsigned int methods)
{
	static const char *const names[] = {
		"nothing", "module",	   "fanotify",	     "module, fanotify",
		"scan",	   "module, scan", "fanotify, scan", "module, fanotify, scan",
	};

	return names[methods % ARRAY_SIZE(names)];
}

static void handle_change(struct worker *worker, const struct source_change *news)
{
	struct error ignored;

	if (news->kind == CHANGE_METHODS) {
		worker->methods = news->number;
		log_message(worker->methods ? LOG_LEVEL_NOTE : LOG_LEVEL_WARNING,
			    "watching through: %s", methods_text(worker->methods));
	} else if (news->kind == CHANGE_INODE) {
		worker->found = false;
		photos_visit_by_inode(worker->catalog, news->number, reread_photo, worker,
				      &ignored);
		if (!worker->found)
			labelling_thread_scan(&worker->scans);
	} else if (news->kind == CHANGE_HIDDEN) {
		labelling_thread_list_hidden(&worker->scans);
	} else if (news->kind == CHANGE_UNKNOWN ||
		   !labelling_thread_add(&worker->news, news->path,
					 news->kind == CHANGE_REWRITTEN)) {
		labelling_thread_scan(&worker->scans);
	}
	/* A hidden link may have given way to a photo. */
	if (news->kind == CHANGE_PATH &&
	    hidden_paths_cover(&worker->agent_state.hidden, "", news->path))
		labelling_thread_list_hidden(&worker->scans);
}

static struct worker *worker_of(struct http_agent *agent)
{
	return container_of(agent, struct worker, agent);
}

static json_t *describe(struct http_agent *agent)
{
	struct worker *worker = worker_of(agent);
	struct agent_state *agent_state = &worker->agent_state;
	const struct gpu *gpu;
	unsigned int methods = worker->methods;
	struct error trouble = monitor_trouble(&worker->monitor);
	json_t *error, *waiting = NULL;

	pthread_mutex_lock(&agent_state->lock);
	gpu = labeller_gpu(agent_state->current->labeller);
	if (!*trouble.message)
		trouble = agent_state->last_error;
	if (!*trouble.message)
		trouble = worker->model_error;
	if (*agent_state->training_wait.message)
		waiting = records_string(agent_state->training_wait.message);
	pthread_mutex_unlock(&agent_state->lock);
	error = *trouble.message ? records_string(trouble.message) : NULL;
	return json_pack("{si ss ss sb sb sb sI sI sI sI sI so* so*}", "pid", getppid(), "device",
			 gpu ? gpu->facts.name : "cpu", "watching", methods_text(methods), "module",
			 methods & WATCH_MODULE, "fanotify", methods & WATCH_FANOTIFY, "busy",
			 worker->news.busy || worker->scans.busy || agent_state->auto_training,
			 "scans", (json_int_t)worker->scans.batches, "computed",
			 (json_int_t)agent_state->computed, "reused",
			 (json_int_t)agent_state->reused, "deleted",
			 (json_int_t)agent_state->deleted, "bytes_read",
			 (json_int_t)agent_state->bytes_read, "error", error, "waiting", waiting);
}

/*
 * For a step that may be slow with good reason, such as a download. With 0, it is as usual again.
 */
static void extend_watchdog(const struct worker *worker, uint64_t seconds)
{
	if (worker->watchdog_microseconds)
		sd_notifyf(false, "WATCHDOG_USEC=%" PRIu64,
			   MAX(worker->watchdog_microseconds, seconds * 1000000));
}

/* Returns the seconds within which to call it again. */
static double ping_watchdog(const struct worker *worker)
{
	if (!worker->watchdog_microseconds)
		return MODEL_CHECK_SECONDS;
	sd_notify(false, "WATCHDOG=1");
	return MIN((double)worker->watchdog_microseconds / 1e6 / 4, MODEL_CHECK_SECONDS);
}

static void follow_default_model(struct worker *worker)
{
	struct error err = { 0 };
	int ret;

	monitor_await(&worker->monitor, "a model to load", MODEL_SECONDS);
	extend_watchdog(worker, MODEL_SECONDS);
	ret = agent_state_refresh(&worker->agent_state, worker->catalog, &err);
	extend_watchdog(worker, 0);
	if (ret > 0)
		labelling_thread_scan(&worker->scans);
	if (ret < 0 && !worker->agent_state.stop &&
	    strcmp(err.message, worker->model_error.message) != 0)
		log_error("keeping the present model: %s", err.message);
	pthread_mutex_lock(&worker->agent_state.lock);
	worker->model_error = ret < 0 ? err : (struct error){ 0 };
	pthread_mutex_unlock(&worker->agent_state.lock);
}

static int serve(struct worker *worker, struct error *err)
{
	enum {
		NEWS,
		STATUS,
		STOP
	};
	struct source *source = &worker->agent_state.watcher.files.source;
	struct monitor *monitor = &worker->monitor;
	struct pollfd inputs[] = { [NEWS] = { .fd = source->changes, .events = POLLIN },
				   [STATUS] = { .fd = worker->commands.listener, .events = POLLIN },
				   [STOP] = { .fd = monitor->stop_event, .events = POLLIN } };
	double next_check = clock_seconds() + MODEL_CHECK_SECONDS, next_ping = 0;
	struct source_change news;

	while (!worker->agent_state.stop) {
		/* A restart may mend a stuck watcher, so the watchdog gets no ping meanwhile. */
		if (monitor->watcher_silent)
			next_ping = next_check = clock_seconds() + MODEL_CHECK_SECONDS;
		if (clock_seconds() >= next_ping)
			next_ping = clock_seconds() + ping_watchdog(worker);
		monitor_await(monitor, NULL, 0);
		poll(inputs, ARRAY_SIZE(inputs),
		     1 + (int)(1000 * fmax(fmin(next_ping, next_check) - clock_seconds(), 0)));
		monitor_await(monitor, "the catalog", CATALOG_SECONDS);
		if (worker->agent_state.gpu_lost)
			return error_set(err, ERROR_GPU_LOST,
					 "the GPU is lost: start the agent again");
		if (inputs[STATUS].revents)
			agent_socket_accept(&worker->commands, describe(&worker->agent));
		if (inputs[NEWS].revents && source_next_change(source, &news))
			return error_set(err, -EPIPE, "the watcher has gone");
		if (inputs[NEWS].revents)
			handle_change(worker, &news);
		if (clock_seconds() >= next_check && !monitor->watcher_silent) {
			monitor_probe_catalog(monitor);
			follow_default_model(worker);
			next_check = clock_seconds() + MODEL_CHECK_SECONDS;
		}
	}
	return 0;
}

static int label_upload(struct http_agent *agent, const struct upload *upload, struct error *err)
{
	return agent_state_label_upload(&worker_of(agent)->agent_state, upload, err);
}

static bool is_healthy(struct http_agent *agent)
{
	const struct agent_state *agent_state = &worker_of(agent)->agent_state;

	return !agent_state->stop && !agent_state->gpu_lost && !agent_state->failing &&
		monitor_is_healthy(&worker_of(agent)->monitor);
}

static int start_server(struct worker *worker, struct http_listener *http_listener, int module,
			struct error *err)
{
	struct agent_state *agent_state = &worker->agent_state;

	worker->agent = (struct http_agent){
		.host = &agent_state->host,
		.label = label_upload,
		.describe = describe,
		.is_healthy = is_healthy,
		.state = agent_state->state,
		.module = module,
		.in_cluster = agent_state->config->cluster,
		.uploads_at_once = MAX(agent_state_threads(agent_state),
				       device_gpu(&agent_state->device) ? GPU_BATCH_LIMIT : 0),
	};
	if (http_listener->socket < 0)
		return 0;
	return server_start(&worker->server, http_listener, &worker->agent, err);
}

static int join_cluster(struct worker *worker, struct error *err)
{
	const struct agent_config *config = worker->agent_state.config;
	struct node_options options = {
		.cluster = { .folder = config->cluster,
			     .agent = true,
			     .module = !config->no_module,
			     .peers = &config->peers },
		.role = config->role + 1,
		.listen = config->listen,
	};

	return node_start(&worker->node, &worker->agent_state.host, &options, err);
}

/* The server's threads were started before this, and so stay ahead of all that it starts. */
static int start_background(struct worker *worker, struct error *err)
{
	struct agent_state *agent_state = &worker->agent_state;
	double deadline;
	int ret, restored = library_scope_restore(agent_state, worker->catalog, err);

	if (restored < 0)
		return restored;
	thread_yield_to_others();
	monitor_await(&worker->monitor, "a model to load", MODEL_SECONDS);
	ret = agent_state_refresh(agent_state, worker->catalog, err);
	if (ret >= 0)
		ret = labelling_thread_start(&worker->news, agent_state, false, err);
	if (!ret)
		ret = labelling_thread_start(&worker->scans, agent_state, true, err);
	if (ret)
		return ret;
	monitor_await(&worker->monitor, "the first listing of the libraries", MODEL_SECONDS);
	deadline = restored ? clock_seconds() + LISTING_SECONDS : INFINITY;
	while (!agent_state->hidden.listed && !agent_state->stop && clock_seconds() < deadline)
		agent_state_rest(agent_state, 0.01);
	if (!agent_state->hidden.listed && !restored)
		return error_set(err, -ECANCELED, "stopped");
	monitor_await(&worker->monitor, "the cluster", MODEL_SECONDS);
	if (agent_state->config->cluster)
		return join_cluster(worker, err);
	return thread_start(&worker->auto_train, "auto-train", auto_train_run, agent_state, err);
}

static int open_catalog(struct worker *worker, struct error *err)
{
	const char *state = worker->agent_state.state;
	int ret;

	monitor_await(&worker->monitor, "the catalog", CATALOG_SECONDS);
	ret = catalog_open(&worker->catalog, state, CATALOG_CREATE, err);
	if (ret)
		return ret;
	ret = agent_socket_open(&worker->commands, state, &worker->agent_state.host, err);
	if (ret)
		return ret;
	ret = monitor_note_database(&worker->monitor, err);
	if (ret)
		return ret;
	ret = crashes_arm(worker->catalog, err);
	monitor_await(&worker->monitor, NULL, 0);
	return ret;
}

static void stop_threads(struct worker *worker)
{
	struct monitor *monitor = &worker->monitor;

	worker->agent_state.stop = true;
	catalog_cancel_waits();
	monitor_await(monitor, "the HTTP requests in hand", INT_MAX);
	server_stop(worker->server);
	monitor_await(monitor, "the command's request in hand", INT_MAX);
	agent_socket_close(&worker->commands);
	monitor_await(monitor, "the cluster's calls and jobs in hand", INT_MAX);
	node_stop(worker->node);
	monitor_await(monitor, "the photos in hand", INT_MAX);
	labelling_thread_stop(&worker->news);
	labelling_thread_stop(&worker->scans);
	monitor_await(monitor, "the training in hand", INT_MAX);
	thread_join(&worker->auto_train);
	monitor_await(monitor, "the model and the catalog to close", INT_MAX);
}

int worker_main(const struct agent_config *config, struct worker_resources *resources,
		struct error *err)
{
	struct worker worker = {
		.agent_state = { .config = config,
				 .scans = &worker.scans,
				 .state = config->state,
				 .hidden.lock = PTHREAD_MUTEX_INITIALIZER,
				 .loading = PTHREAD_MUTEX_INITIALIZER,
				 .lock = PTHREAD_MUTEX_INITIALIZER },
		.watchdog_microseconds = resources->watchdog_microseconds,
	};
	struct agent_state *agent_state = &worker.agent_state;
	int ret;

	watcher_client_init(&agent_state->watcher, resources->socket, resources->module,
			    &agent_state->stop);
	rate_limiter_init(&agent_state->limiter, config, &agent_state->stop);
	agent_host_init(agent_state);
	ret = monitor_start(&worker.monitor, agent_state, err);
	if (!ret)
		ret = open_catalog(&worker, err);
	if (!ret)
		ret = device_open(&agent_state->device, config->device, config->precision, err);
	if (!ret)
		ret = start_server(&worker, &resources->http_listener, resources->module, err);
	if (!ret)
		ret = start_background(&worker, err);
	if (!ret) {
		if (worker.server)
			server_admit(worker.server, worker.node ? node_cluster(worker.node) : NULL);
		sd_notify(false, "READY=1");
		ret = serve(&worker, err);
	}

	/* A signal has cut the start short. */
	if (ret == -ECANCELED && agent_state->stop)
		ret = 0;

	sd_notify(false, "STOPPING=1");
	stop_threads(&worker);
	agent_state_release(agent_state);
	catalog_close(worker.catalog);
	monitor_stop(&worker.monitor);
	return ret;
}
