// SPDX-License-Identifier: MIT
#include "daemon/lane.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"

#define WAITING_LIMIT 100000
#define RETRY_SECONDS 5

/* A batch keeps the model that it started with, while a later one may have moved on. */
struct shared_labeller {
	struct labeller *labeller;
	int64_t adopted; /* of the catalog's default when it was loaded */
	int users;
};

/* Under the workplace's lock. */
static void let_go(struct shared_labeller *shared)
{
	if (!shared || --shared->users)
		return;
	labeller_close(shared->labeller);
	free(shared);
}

int workplace_threads(const struct workplace *workplace)
{
	return (int)workplace->config->threads ?: thread_cpu_count();
}

static int load_model(struct workplace *workplace, struct catalog *catalog, struct error *err)
{
	struct model_choice choice = { .model = workplace->config->model,
				       .fit = workplace->config->fit + 1 };
	struct shared_labeller *shared = calloc(1, sizeof(*shared));
	struct backbone usual = { 0 };
	int ret;

	if (!shared)
		return error_memory(err);
	shared->users = 1;
	ret = labeller_open(&shared->labeller, catalog, &choice, err)	       ?:
		labeller_use_device(shared->labeller, &workplace->device, err) ?:
		labeller_enrol(shared->labeller, catalog, false, err)	       ?:
		backbone_find_default(catalog, &usual, err);
	if (ret < 0) {
		let_go(shared);
		return ret;
	}
	shared->adopted = usual.adopted;
	let_go(workplace->current);
	workplace->current = shared;
	device_announce(&workplace->device, shared->labeller->backbone.model,
			workplace_threads(workplace));
	return 0;
}

int workplace_refresh(struct workplace *workplace, struct catalog *catalog, struct error *err)
{
	struct backbone usual = { 0 };
	int ret = backbone_find_default(catalog, &usual, err);

	pthread_mutex_lock(&workplace->lock);
	if (ret >= 0)
		ret = workplace->current && workplace->current->adopted == usual.adopted ? 0 :
			load_model(workplace, catalog, err)				 ?:
											   1;
	pthread_mutex_unlock(&workplace->lock);
	return ret;
}

void workplace_release(struct workplace *workplace)
{
	let_go(workplace->current);
	device_close(&workplace->device);
}

static int note_problem(void *context, const struct row *row, struct error *err)
{
	const struct lane *lane = context;

	/* A scan would repeat every old failure; and a path that has gone is no failure. */
	if (!lane->scans && *row->photo->content.error)
		log_warning("%s: %s", row->photo->path, row->photo->content.error);
	return 0;
}

static int carry_on(void *context, const struct label_counts *counts, struct error *err)
{
	return 0;
}

static void pace(void *context, size_t bytes)
{
	pacer_wait(&((struct lane *)context)->workplace->pacer, bytes);
}

static int label_batch(struct lane *lane, struct catalog *catalog, const struct word_list *paths,
		       bool reread, struct error *err)
{
	struct workplace *workplace = lane->workplace;
	const struct agent_config *config = workplace->config;
	struct label_options options = {
		.access = &workplace->remote.access,
		.roots = paths->words,
		.root_count = paths->count,
		.roots_changed = !lane->scans,
		.reread = reread,
		.threads = workplace_threads(workplace),
		.file_size_limit = config->max_file_size,
		.limits = { .pixel_limit = config->max_pixels,
			    .seconds_limit = DECODE_SECONDS_LIMIT },
		.stop = &workplace->stop,
		.report = note_problem,
		.idle = carry_on,
		.pace = pace,
		.context = lane,
	};
	struct shared_labeller *shared;
	struct label_counts counts;
	int ret;

	pthread_mutex_lock(&workplace->lock);
	shared = workplace->current;
	shared->users++;
	pthread_mutex_unlock(&workplace->lock);

	ret = label_run(catalog, shared->labeller, &options, &counts, err);
	workplace->computed += counts.computed;
	workplace->reused += counts.reused;
	workplace->deleted += counts.deleted;
	workplace->bytes_read += counts.bytes_read;

	pthread_mutex_lock(&workplace->lock);
	let_go(shared);
	if (ret == ERROR_GPU_LOST)
		workplace->stranded = true;
	workplace->last_error = ret ? *err : (struct error){ "" };
	pthread_mutex_unlock(&workplace->lock);
	return ret;
}

static void drop_repeats(struct word_list *paths)
{
	size_t kept = 1;

	word_list_sort(paths);
	for (size_t i = 1; i < paths->count; i++) {
		if (strcmp(paths->words[i], paths->words[kept - 1]) != 0)
			paths->words[kept++] = paths->words[i];
		else
			free(paths->words[i]);
	}
	paths->count = kept;
}

void workplace_rest(const struct workplace *workplace, double seconds)
{
	for (double until = clock_seconds() + seconds; clock_seconds() < until && !workplace->stop;)
		usleep(100000);
}

/* A full disk or a locked catalog may pass, so a batch is tried until it succeeds. */
static void work_through(struct lane *lane, struct word_list *paths, bool reread)
{
	struct error err, earlier = { "" };

	if (paths->count)
		drop_repeats(paths);
	while (paths->count && !lane->workplace->stop) {
		struct catalog *catalog;
		int ret = catalog_open(&catalog, lane->workplace->state, CATALOG_CREATE, &err) ?:
			label_batch(lane, catalog, paths, reread, &err);

		catalog_close(catalog);
		if (!ret || lane->workplace->stop)
			break;
		if (strcmp(err.message, earlier.message) != 0)
			log_error("%s; trying again every %d s", err.message, RETRY_SECONDS);
		earlier = err;
		workplace_rest(lane->workplace, RETRY_SECONDS);
	}
	word_list_release(paths);
}

static void *run_lane(void *argument)
{
	struct lane *lane = argument;

	while (!lane->workplace->stop) {
		struct word_list taken[2];
		double start;

		pthread_mutex_lock(&lane->lock);
		while (!lane->waiting[false].count && !lane->waiting[true].count &&
		       !lane->workplace->stop) {
			lane->busy = false;
			pthread_cond_wait(&lane->has_work, &lane->lock);
		}
		memcpy(taken, lane->waiting, sizeof(taken));
		memset(lane->waiting, 0, sizeof(lane->waiting));
		pthread_mutex_unlock(&lane->lock);

		start = clock_seconds();
		work_through(lane, &taken[true], true);
		work_through(lane, &taken[false], false);
		lane->batches++;
		/* However often scans are asked for, they take at most half of the time. */
		if (lane->scans)
			workplace_rest(lane->workplace, MIN(clock_seconds() - start, 60));
	}
	return NULL;
}

int lane_start(struct lane *lane, struct workplace *workplace, bool scans, struct error *err)
{
	*lane = (struct lane){
		.workplace = workplace,
		.scans = scans,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.has_work = PTHREAD_COND_INITIALIZER,
	};
	return thread_start(&lane->thread, scans ? "scans" : "news", run_lane, lane, err);
}

bool lane_add(struct lane *lane, const char *path, bool reread)
{
	struct word_list *list = &lane->waiting[reread];
	char *copy = strdup(path), **slot = NULL;

	pthread_mutex_lock(&lane->lock);
	if (copy && list->count < WAITING_LIMIT)
		slot = array_append(list->words, list->count);
	if (slot) {
		*slot = copy;
		lane->busy = true;
	} else {
		free(copy);
	}
	pthread_cond_signal(&lane->has_work);
	pthread_mutex_unlock(&lane->lock);
	return slot;
}

void lane_stop(struct lane *lane)
{
	if (!lane->thread.started)
		return;
	pthread_mutex_lock(&lane->lock);
	pthread_cond_signal(&lane->has_work);
	pthread_mutex_unlock(&lane->lock);
	thread_join(&lane->thread);
	word_list_release(&lane->waiting[false]);
	word_list_release(&lane->waiting[true]);
}
