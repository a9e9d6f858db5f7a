// SPDX-License-Identifier: MIT
#include "daemon/labelling_thread.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "catalog/copies.h"
#include "daemon/visible_photos.h"

#define WAITING_LIMIT 100000
#define RETRY_SECONDS 5

/* The wait before a failed photo's next try doubles up to this. After that it is left to scans. */
#define LONGEST_RETRY_SECONDS 3600

static int note_problem(void *context, const struct row *row, struct error *err)
{
	struct labelling_thread *lane = context;

	/* A scan would repeat every old failure; and a path that has gone is no failure. */
	if (!lane->scans && *row->photo->content.error)
		log_warning("%s: %s", row->photo->path, row->photo->content.error);
	if (!row->photo->error_may_pass || lane->failed.count >= WAITING_LIMIT)
		return 0;
	if (!lane->failed.count)
		lane->retry_time = clock_seconds() + lane->retry_delay;
	return word_list_add_copy(&lane->failed, row->photo->path, err);
}

static bool has_all_libraries(const struct agent_config *config, const struct word_list *paths)
{
	for (size_t i = 0; i < config->libraries.count; i++)
		if (!word_list_has(paths, config->libraries.words[i]))
			return false;
	return true;
}

static int label_batch(struct labelling_thread *lane, struct catalog *catalog,
		       const struct word_list *paths, bool reread, struct error *err)
{
	struct agent_state *agent_state = lane->agent_state;
	struct shared_labeller *shared = agent_state_borrow_model(agent_state);
	struct label_options options = {
		.roots = paths->words,
		.root_count = paths->count,
		.roots_changed = !lane->scans,
		.reread = reread,
		.complete = lane->scans && has_all_libraries(agent_state->config, paths),
		.copying = COPYING_ALL,
		.report = note_problem,
		.context = lane,
	};
	struct label_counts counts;
	int ret = agent_state_label(agent_state, catalog, shared->labeller, &options, &counts, err);

	agent_state_return_model(agent_state, shared);
	lane->has_unused_copies |= lane->scans || counts.deleted || counts.replaced;
	pthread_mutex_lock(&agent_state->lock);
	agent_state->last_error = ret ? *err : (struct error){ 0 };
	agent_state->failing = ret;
	pthread_mutex_unlock(&agent_state->lock);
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
static void work_through(struct labelling_thread *lane, struct word_list *paths, bool reread)
{
	struct error err, earlier = { 0 };

	if (paths->count)
		drop_repeats(paths);
	while (paths->count && !lane->agent_state->stop) {
		struct catalog *catalog;
		int ret = catalog_open(&catalog, lane->agent_state->state, CATALOG_CREATE, &err);

		if (!ret)
			ret = label_batch(lane, catalog, paths, reread, &err);
		catalog_close(catalog);
		if (!ret || lane->agent_state->stop)
			break;
		if (strcmp(err.message, earlier.message) != 0)
			log_error("%s; trying again every %d s", err.message, RETRY_SECONDS);
		earlier = err;
		agent_state_rest(lane->agent_state, RETRY_SECONDS);
	}
	word_list_release(paths);
}

static void retry_failed(struct labelling_thread *lane)
{
	struct word_list paths = lane->failed;

	lane->failed = (struct word_list){ 0 };
	lane->retry_delay *= 2;
	work_through(lane, &paths, false);
	if (lane->retry_delay > LONGEST_RETRY_SECONDS) {
		word_list_release(&lane->failed);
		lane->failed = (struct word_list){ 0 };
	}
	if (!lane->failed.count)
		lane->retry_delay = RETRY_SECONDS;
}

/* It never waits for those who read the catalog, since new photos would wait too. */
static int erase_copies(struct labelling_thread *lane, struct error *err)
{
	struct catalog *catalog;
	int ret = catalog_open(&catalog, lane->agent_state->state, CATALOG_CREATE, err);

	if (ret)
		return ret;
	ret = copies_erase_unused(catalog, false, err);
	catalog_close(catalog);
	return ret;
}

static int update_scope(struct labelling_thread *lane, struct error *err)
{
	struct agent_state *agent_state = lane->agent_state;
	int ret = 0;

	if (atomic_exchange(&lane->hidden_outdated, false)) {
		ret = library_scope_list_hidden(agent_state, err);
		lane->listing_failed = ret;
		if (ret) {
			lane->hidden_outdated = true;
			return ret;
		}
		lane->scope_recorded = false;
	}
	if (!lane->scope_recorded)
		ret = library_scope_record(agent_state, err);
	lane->scope_recorded = !ret;
	return ret;
}

/* Returns the seconds until there is more to do, or a negative number if there is nothing. */
static double do_deferred(struct labelling_thread *lane)
{
	struct error err;
	int ret = 0;

	if (lane->agent_state->stop)
		return -1;
	if (lane->failed.count && clock_seconds() >= lane->retry_time)
		retry_failed(lane);
	if (lane->scans)
		ret = update_scope(lane, &err);
	if (!ret && lane->has_unused_copies) {
		ret = erase_copies(lane, &err);
		lane->has_unused_copies = ret;
	}
	if (ret && ret != -EAGAIN && !lane->agent_state->stop &&
	    strcmp(err.message, lane->deferred_error.message) != 0) {
		log_error("%s; trying again every %d s", err.message, RETRY_SECONDS);
		lane->deferred_error = err;
	}
	if (ret)
		return RETRY_SECONDS;
	return lane->failed.count ? MAX(lane->retry_time - clock_seconds(), 0) : -1;
}

/* Take the waiting paths, once there are some or after @seconds, unless that is negative. */
static void take_work(struct labelling_thread *lane, struct word_list taken[2], double seconds)
{
	struct timespec deadline = { .tv_sec = (time_t)(clock_seconds() + seconds) + 1 };
	int ret = 0;

	pthread_mutex_lock(&lane->lock);
	while (!ret && !lane->waiting[false].count && !lane->waiting[true].count &&
	       !lane->agent_state->stop && !(lane->hidden_outdated && !lane->listing_failed)) {
		lane->busy = false;
		if (seconds < 0)
			pthread_cond_wait(&lane->has_work, &lane->lock);
		else
			ret = pthread_cond_clockwait(&lane->has_work, &lane->lock, CLOCK_MONOTONIC,
						     &deadline);
	}
	memcpy(taken, lane->waiting, sizeof(lane->waiting));
	memset(lane->waiting, 0, sizeof(lane->waiting));
	pthread_mutex_unlock(&lane->lock);
}

static void *run_lane(void *argument)
{
	struct labelling_thread *lane = argument;
	double pause = do_deferred(lane);

	while (!lane->agent_state->stop) {
		struct word_list taken[2];
		double start;

		take_work(lane, taken, pause);
		if (!taken[false].count && !taken[true].count) {
			pause = do_deferred(lane);
			continue;
		}

		start = clock_seconds();
		if (lane->scans) {
			lane->hidden_outdated = true;
			do_deferred(lane);
		}
		work_through(lane, &taken[true], true);
		work_through(lane, &taken[false], false);
		pause = do_deferred(lane);
		pthread_mutex_lock(&lane->lock);
		lane->busy = lane->waiting[false].count || lane->waiting[true].count;
		pthread_mutex_unlock(&lane->lock);
		lane->batches++;
		/* However often scans are asked for, they take at most half of the time. */
		if (lane->scans)
			agent_state_rest(lane->agent_state, MIN(clock_seconds() - start, 60));
	}
	return NULL;
}

int labelling_thread_start(struct labelling_thread *lane, struct agent_state *agent_state,
			   bool scans, struct error *err)
{
	*lane = (struct labelling_thread){
		.agent_state = agent_state,
		.scans = scans,
		.hidden_outdated = scans,
		.retry_delay = RETRY_SECONDS,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.has_work = PTHREAD_COND_INITIALIZER,
	};
	return thread_start(&lane->thread, scans ? "scans" : "news", run_lane, lane, err);
}

bool labelling_thread_add(struct labelling_thread *lane, const char *path, bool reread)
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

void labelling_thread_scan(struct labelling_thread *lane)
{
	const struct agent_config *config = lane->agent_state->config;

	for (size_t i = 0; !config->no_scan && i < config->libraries.count; i++)
		labelling_thread_add(lane, config->libraries.words[i], false);
}

void labelling_thread_list_hidden(struct labelling_thread *lane)
{
	pthread_mutex_lock(&lane->lock);
	lane->hidden_outdated = true;
	pthread_cond_signal(&lane->has_work);
	pthread_mutex_unlock(&lane->lock);
}

void labelling_thread_stop(struct labelling_thread *lane)
{
	if (!lane->thread.started)
		return;
	pthread_mutex_lock(&lane->lock);
	pthread_cond_signal(&lane->has_work);
	pthread_mutex_unlock(&lane->lock);
	thread_join(&lane->thread);
	word_list_release(&lane->waiting[false]);
	word_list_release(&lane->waiting[true]);
	word_list_release(&lane->failed);
}
