// SPDX-License-Identifier: MIT
#include "daemon/worker.h"

#include <math.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/crashes.h"
#include "daemon/channel.h"
#include "daemon/lane.h"
#include "daemon/lending.h"
#include "daemon/monitor.h"
#include "daemon/status.h"
#include "daemon/tutor.h"
#include "exchange/records.h"
#include "http/server.h"

/* How soon "ndpipe model use" takes effect. */
#define MODEL_CHECK_SECONDS 5

/* How long the main thread may wait for each, before the agent counts as failing. */
#define CATALOG_SECONDS 30
#define MODEL_SECONDS 3600

/* How long the start waits to learn which links and caches must not be shown. */
#define LISTING_SECONDS 30

struct worker {
	struct workplace workplace;
	struct catalog *catalog;
	struct lane news, scans;
	struct tutor tutor; /* on its own; in a cluster, the node does that work */
	struct lending lending;
	struct cluster_node *node;
	struct http_agent agent;
	struct server *server;
	struct supervisor supervisor;
	struct monitor monitor;
	struct error
		model_error; /* under the workplace's lock: why the default model cannot be followed */
	atomic_uint sources;
	bool found; /* a photo with the inode that was asked about */
};

static int reread_photo(void *context, const struct photo *photo)
{
	struct worker *worker = context;
	const struct word_list *libraries = &worker->workplace.config->libraries;

	for (size_t i = 0; i < libraries->count; i++)
		if (path_within(photo->path, libraries->words[i]))
			worker->found |= lane_add(&worker->news, photo->path, true);
	return 0;
}

static const char *sources_text(unsigned int sources)
{
	static const char *const names[] = {
		"nothing", "module",	   "fanotify",	     "module, fanotify",
		"scan",	   "module, scan", "fanotify, scan", "module, fanotify, scan",
	};

	return names[sources % ARRAY_SIZE(names)];
}

static void act_on(struct worker *worker, const struct message *news)
{
	struct error ignored;

	if (news->kind == NEWS_SOURCES) {
		worker->sources = news->number;
		log_message(worker->sources ? LOG_LEVEL_NOTE : LOG_LEVEL_WARNING,
			    "watching through: %s", sources_text(worker->sources));
	} else if (news->kind == NEWS_INODE) {
		worker->found = false;
		photos_visit_by_inode(worker->catalog, (int64_t)news->version.inode, reread_photo,
				      worker, &ignored);
		if (!worker->found)
			lane_scan(&worker->scans);
	} else if (news->kind == NEWS_HIDDEN) {
		lane_list_hidden(&worker->scans);
	} else if (news->kind == NEWS_SCAN ||
		   !lane_add(&worker->news, news->path, news->kind == NEWS_REWRITTEN)) {
		lane_scan(&worker->scans);
	}
	/* A hidden link may have given way to a photo. */
	if (news->kind == NEWS_CHANGED &&
	    hidden_paths_cover(&worker->workplace.hidden, "", news->path))
		lane_list_hidden(&worker->scans);
}

static json_t *describe(struct worker *worker)
{
	struct workplace *workplace = &worker->workplace;
	const struct gpu *gpu;
	unsigned int sources = worker->sources;
	struct error trouble = monitor_trouble(&worker->monitor);
	json_t *error, *waiting = NULL;

	pthread_mutex_lock(&workplace->lock);
	gpu = labeller_gpu(workplace->current->labeller);
	if (!*trouble.message)
		trouble = workplace->last_error;
	if (!*trouble.message)
		trouble = worker->model_error;
	if (*workplace->training_wait.message)
		waiting = records_string(workplace->training_wait.message);
	pthread_mutex_unlock(&workplace->lock);
	error = *trouble.message ? records_string(trouble.message) : NULL;
	return json_pack("{si ss ss sb sb sb sI sI sI sI sI so* so*}", "pid", getppid(), "device",
			 gpu ? gpu->facts.name : "cpu", "watching", sources_text(sources), "module",
			 sources & SOURCE_MODULE, "fanotify", sources & SOURCE_FANOTIFY, "busy",
			 worker->news.busy || worker->scans.busy || worker->tutor.busy, "scans",
			 (json_int_t)worker->scans.batches, "computed",
			 (json_int_t)workplace->computed, "reused", (json_int_t)workplace->reused,
			 "deleted", (json_int_t)workplace->deleted, "bytes_read",
			 (json_int_t)workplace->bytes_read, "error", error, "waiting", waiting);
}

static void follow_default_model(struct worker *worker)
{
	struct error err = { "" };
	int ret;

	monitor_await(&worker->monitor, "a model to load", MODEL_SECONDS);
	supervisor_ask_patience(&worker->supervisor, true);
	ret = workplace_refresh(&worker->workplace, worker->catalog, &err);
	supervisor_ask_patience(&worker->supervisor, false);
	if (ret > 0)
		lane_scan(&worker->scans);
	if (ret < 0 && !worker->workplace.stop &&
	    strcmp(err.message, worker->model_error.message) != 0)
		log_error("keeping the present model: %s", err.message);
	pthread_mutex_lock(&worker->workplace.lock);
	worker->model_error = ret < 0 ? err : (struct error){ "" };
	pthread_mutex_unlock(&worker->workplace.lock);
}

static int serve(struct worker *worker, int socket, int listener, struct error *err)
{
	enum {
		NEWS,
		STATUS,
		STOP
	};
	struct monitor *monitor = &worker->monitor;
	struct pollfd inputs[] = { [NEWS] = { socket, POLLIN },
				   [STATUS] = { listener, POLLIN },
				   [STOP] = { monitor->stop_event, POLLIN } };
	double next_check = clock_seconds() + MODEL_CHECK_SECONDS, next_sign = 0;
	struct message news;

	while (!worker->workplace.stop) {
		/* A restart may mend a stuck watcher, so systemd is not reassured meanwhile. */
		if (!monitor_hears_watcher(monitor))
			next_sign = next_check = clock_seconds() + MODEL_CHECK_SECONDS;
		if (clock_seconds() >= next_sign)
			next_sign = clock_seconds() +
				supervisor_reassure(&worker->supervisor, MODEL_CHECK_SECONDS);
		monitor_await(monitor, NULL, 0);
		poll(inputs, ARRAY_SIZE(inputs),
		     1 + (int)(1000 * fmax(fmin(next_sign, next_check) - clock_seconds(), 0)));
		monitor_await(monitor, "the catalog", CATALOG_SECONDS);
		if (worker->workplace.stranded)
			return error_set(err, ERROR_GPU_LOST,
					 "the GPU is lost: start the agent again");
		if (inputs[STATUS].revents)
			status_answer(listener, describe(worker));
		if (inputs[NEWS].revents && channel_receive(socket, &news, NULL))
			return error_set(err, -EPIPE, "the watcher has gone");
		if (inputs[NEWS].revents)
			act_on(worker, &news);
		if (clock_seconds() >= next_check && monitor_hears_watcher(monitor)) {
			monitor_probe_catalog(monitor);
			follow_default_model(worker);
			next_check = clock_seconds() + MODEL_CHECK_SECONDS;
		}
	}
	return 0;
}

static struct worker *worker_of(struct http_agent *agent)
{
	return container_of(agent, struct worker, agent);
}

static int label_upload(struct http_agent *agent, const struct upload *upload, struct error *err)
{
	return workplace_label_upload(&worker_of(agent)->workplace, upload, err);
}

static json_t *describe_agent(struct http_agent *agent)
{
	return describe(worker_of(agent));
}

static bool is_healthy(struct http_agent *agent)
{
	const struct workplace *workplace = &worker_of(agent)->workplace;

	return !workplace->stop && !workplace->stranded && !workplace->failing &&
		monitor_is_healthy(&worker_of(agent)->monitor);
}

static int start_server(struct worker *worker, struct door *door, int module, struct error *err)
{
	struct workplace *workplace = &worker->workplace;

	worker->agent = (struct http_agent){
		.host = &worker->lending.host,
		.label = label_upload,
		.describe = describe_agent,
		.is_healthy = is_healthy,
		.state = workplace->state,
		.module = module,
		.in_cluster = workplace->config->cluster,
		.uploads_at_once = MAX(workplace_threads(workplace),
				       device_gpu(&workplace->device) ? GPU_BATCH_LIMIT : 0),
	};
	return door->socket < 0 ? 0 : server_start(&worker->server, door, &worker->agent, err);
}

static void await_hidden_paths(const struct workplace *workplace)
{
	double end = clock_seconds() + LISTING_SECONDS;

	while (!workplace->hidden.listed && !workplace->stop && clock_seconds() < end)
		workplace_rest(workplace, 0.01);
}

/* The server's threads were started before this, and so stay ahead of all that it starts. */
static int start_background(struct worker *worker, struct error *err)
{
	struct workplace *workplace = &worker->workplace;
	int ret;

	thread_yield_to_others();
	monitor_await(&worker->monitor, "a model to load", MODEL_SECONDS);
	ret = workplace_refresh(workplace, worker->catalog, err);
	ret = MIN(ret, 0) ?: lane_start(&worker->news, workplace, false, err);
	ret = ret ?: lane_start(&worker->scans, workplace, true, err);
	if (ret)
		return ret;
	await_hidden_paths(workplace);
	monitor_await(&worker->monitor, "the cluster", MODEL_SECONDS);
	return workplace->config->cluster ? lending_join(&worker->lending, &worker->node, err) :
					    tutor_start(&worker->tutor, workplace, err);
}

/* Returns the socket for "ndpipe status". */
static int open_catalog(struct worker *worker, struct error *err)
{
	const char *state = worker->workplace.state;
	int listener, ret;

	monitor_await(&worker->monitor, "the catalog", CATALOG_SECONDS);
	ret = catalog_open(&worker->catalog, state, CATALOG_CREATE, err);
	if (ret)
		return ret;
	listener = status_listen(state, err);
	if (listener < 0)
		return listener;
	ret = monitor_note_database(&worker->monitor, err);
	if (ret)
		return ret;
	ret = crashes_arm(worker->catalog, err);
	monitor_await(&worker->monitor, NULL, 0);
	return ret ?: listener;
}

static void stop_threads(struct worker *worker)
{
	struct monitor *monitor = &worker->monitor;

	worker->workplace.stop = true;
	catalog_cancel_waits();
	monitor_await(monitor, "the HTTP requests in hand", INT_MAX);
	server_stop(worker->server);
	monitor_await(monitor, "the cluster's calls and jobs in hand", INT_MAX);
	node_stop(worker->node);
	monitor_await(monitor, "the photos in hand", INT_MAX);
	lane_stop(&worker->news);
	lane_stop(&worker->scans);
	monitor_await(monitor, "the training in hand", INT_MAX);
	tutor_stop(&worker->tutor);
	monitor_await(monitor, "the model and the catalog to close", INT_MAX);
}

int worker_main(const struct agent_config *config, struct inheritance *inheritance,
		struct error *err)
{
	struct worker worker = {
		.workplace = { .config = config,
			       .state = config->state,
			       .hidden.lock = PTHREAD_MUTEX_INITIALIZER,
			       .loading = PTHREAD_MUTEX_INITIALIZER,
			       .lock = PTHREAD_MUTEX_INITIALIZER },
		.supervisor = inheritance->supervisor,
	};
	struct workplace *workplace = &worker.workplace;
	int listener, ret;

	remote_init(&workplace->remote, inheritance->socket, inheritance->module, &workplace->stop);
	pacer_init(&workplace->pacer, config, &workplace->stop);
	lending_init(&worker.lending, workplace, &worker.scans);
	ret = monitor_start(&worker.monitor, workplace, err);
	listener = ret ?: open_catalog(&worker, err);
	ret = MIN(listener, 0);
	ret = ret ?: device_open(&workplace->device, config->device, config->precision, err);
	ret = ret ?: start_server(&worker, &inheritance->door, inheritance->module, err);
	ret = ret ?: start_background(&worker, err);
	if (!ret) {
		if (worker.server)
			server_admit(worker.server, worker.node ? node_cluster(worker.node) : NULL);
		supervisor_say_ready();
		ret = serve(&worker, inheritance->socket, listener, err);
	}

	/* A signal has cut the start short. */
	if (ret == -ECANCELED && workplace->stop)
		ret = 0;

	supervisor_say_stopping();
	stop_threads(&worker);
	lending_release(&worker.lending);
	workplace_release(workplace);
	hidden_paths_release(&workplace->hidden);
	catalog_close(worker.catalog);
	monitor_stop(&worker.monitor);
	return ret;
}
