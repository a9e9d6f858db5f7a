// SPDX-License-Identifier: MIT
#include "daemon/worker.h"

#include <linux/ioprio.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/crashes.h"
#include "daemon/channel.h"
#include "daemon/lane.h"
#include "daemon/lending.h"
#include "daemon/status.h"
#include "daemon/tutor.h"
#include "exchange/records.h"

/* How soon "ndpipe model use" takes effect. */
#define MODEL_CHECK_SECONDS 5

#define NICENESS 19

struct worker {
	struct workplace workplace;
	struct catalog *catalog;
	struct lane news, scans;
	struct tutor tutor; /* on its own; in a cluster, the node does that work */
	struct lending lending;
	struct cluster_node *node;
	struct error model_error; /* why the default model cannot be followed, or empty */
	unsigned int sources;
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
	} else if (news->kind == NEWS_SCAN ||
		   !lane_add(&worker->news, news->path, news->kind == NEWS_REWRITTEN)) {
		lane_scan(&worker->scans);
	}
}

static json_t *describe(struct worker *worker)
{
	struct workplace *workplace = &worker->workplace;
	const struct gpu *gpu;
	const char *trouble;
	json_t *error;

	pthread_mutex_lock(&workplace->lock);
	gpu = labeller_gpu(workplace->current->labeller);
	trouble = *workplace->last_error.message ? workplace->last_error.message :
						   worker->model_error.message;
	error = *trouble ? records_string(trouble) : NULL;
	pthread_mutex_unlock(&workplace->lock);
	return json_pack(
		"{si ss ss sb sb sb sI sI sI sI sI so*}", "pid", getppid(), "device",
		gpu ? gpu->facts.name : "cpu", "watching", sources_text(worker->sources), "module",
		worker->sources & SOURCE_MODULE, "fanotify", worker->sources & SOURCE_FANOTIFY,
		"busy", worker->news.busy || worker->scans.busy || worker->tutor.busy, "scans",
		(json_int_t)worker->scans.batches, "computed", (json_int_t)workplace->computed,
		"reused", (json_int_t)workplace->reused, "deleted", (json_int_t)workplace->deleted,
		"bytes_read", (json_int_t)workplace->bytes_read, "error", error);
}

static void follow_default_model(struct worker *worker)
{
	struct error err = { "" };
	int ret = workplace_refresh(&worker->workplace, worker->catalog, &err);

	if (ret > 0)
		lane_scan(&worker->scans);
	if (ret < 0 && strcmp(err.message, worker->model_error.message) != 0)
		log_error("keeping the present model: %s", err.message);
	worker->model_error = ret < 0 ? err : (struct error){ "" };
}

static int serve(struct worker *worker, int socket, int listener, struct error *err)
{
	enum {
		NEWS,
		STATUS,
		SIGNALS
	};
	struct pollfd inputs[] = { [NEWS] = { socket, POLLIN },
				   [STATUS] = { listener, POLLIN },
				   [SIGNALS] = { -1, POLLIN } };
	double next_check = clock_seconds() + MODEL_CHECK_SECONDS;
	struct message news;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	inputs[SIGNALS].fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (inputs[SIGNALS].fd < 0)
		return error_errno(err, "cannot wait for signals");
	while (!inputs[SIGNALS].revents) {
		poll(inputs, ARRAY_SIZE(inputs), MODEL_CHECK_SECONDS * 1000);
		if (worker->workplace.stranded)
			return error_set(err, ERROR_GPU_LOST,
					 "the GPU is lost: start the agent again");
		if (inputs[STATUS].revents)
			status_answer(listener, describe(worker));
		if (inputs[NEWS].revents && channel_receive(socket, &news, NULL))
			return error_set(err, -EPIPE, "the watcher has gone");
		if (inputs[NEWS].revents)
			act_on(worker, &news);
		if (clock_seconds() >= next_check) {
			follow_default_model(worker);
			next_check = clock_seconds() + MODEL_CHECK_SECONDS;
		}
	}
	return 0;
}

/* Threads, helpers and io_uring's workers all inherit these. */
static void yield_to_the_server(void)
{
	if (syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0,
		    IOPRIO_CLASS_IDLE << IOPRIO_CLASS_SHIFT) ||
	    setpriority(PRIO_PROCESS, 0, NICENESS))
		log_warning("cannot lower the worker's priority: %s", strerrordesc_np(errno));
}

static int start_training(struct worker *worker, struct error *err)
{
	if (!worker->workplace.config->cluster)
		return tutor_start(&worker->tutor, &worker->workplace, err);
	return lending_start(&worker->lending, &worker->node, &worker->workplace, &worker->scans,
			     err);
}

int worker_main(const struct agent_config *config, int socket, int module, struct error *err)
{
	struct worker worker = { .workplace = { .config = config,
						.state = config->state,
						.lock = PTHREAD_MUTEX_INITIALIZER } };
	int listener, ret;

	yield_to_the_server();
	remote_init(&worker.workplace.remote, socket, module);
	pacer_init(&worker.workplace.pacer, config, &worker.workplace.stop);
	listener = catalog_open(&worker.catalog, config->state, CATALOG_CREATE, err) ?:
		status_listen(config->state, err);
	ret = listener < 0			 ? listener :
		crashes_arm(worker.catalog, err) ?:
		device_open(&worker.workplace.device, config->device, config->precision, err) ?:
			     workplace_refresh(&worker.workplace, worker.catalog, err);
	if (ret >= 0)
		ret = lane_start(&worker.news, &worker.workplace, false, err)	?:
			lane_start(&worker.scans, &worker.workplace, true, err) ?:
			start_training(&worker, err)				?:
			serve(&worker, socket, listener, err);

	worker.workplace.stop = true;
	node_stop(worker.node);
	lane_stop(&worker.news);
	lane_stop(&worker.scans);
	tutor_stop(&worker.tutor);
	workplace_release(&worker.workplace);
	catalog_close(worker.catalog);
	return ret;
}
