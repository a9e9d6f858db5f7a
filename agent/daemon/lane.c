// SPDX-License-Identifier: MIT
#include "daemon/lane.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"

#define WAITING_LIMIT 100000
#define RETRY_SECONDS 5

static int note_problem(void *context, const struct row *row, struct error *err)
{
	const struct lane *lane = context;

	/* A scan would repeat every old failure; and a path that has gone is no failure. */
	if (!lane->scans && *row->photo->content.error)
		log_warning("%s: %s", row->photo->path, row->photo->content.error);
	return 0;
}

static int label_batch(struct lane *lane, struct catalog *catalog, const struct word_list *paths,
		       bool reread, struct error *err)
{
	struct workplace *workplace = lane->workplace;
	struct shared_labeller *shared = workplace_borrow_model(workplace);
	struct label_options options = {
		.roots = paths->words,
		.root_count = paths->count,
		.roots_changed = !lane->scans,
		.reread = reread,
		.copying = COPYING_ALL,
		.report = note_problem,
		.context = lane,
	};
	struct label_counts counts;
	int ret = workplace_label(workplace, catalog, shared->labeller, &options, &counts, err);

	workplace_return_model(workplace, shared);
	pthread_mutex_lock(&workplace->lock);
	workplace->last_error = ret ? *err : (struct error){ "" };
	workplace->failing = ret;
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
		pthread_mutex_lock(&lane->lock);
		lane->busy = lane->waiting[false].count || lane->waiting[true].count;
		pthread_mutex_unlock(&lane->lock);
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

void lane_scan(struct lane *lane)
{
	const struct agent_config *config = lane->workplace->config;

	for (size_t i = 0; !config->no_scan && i < config->libraries.count; i++)
		lane_add(lane, config->libraries.words[i], false);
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
