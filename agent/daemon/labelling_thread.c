// SPDX-License-Identifier: MIT
#include "daemon/labelling_thread.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/copies.h"
#include "daemon/photos_in_libraries.h"

#define WAITING_LIMIT 100000
#define RETRY_SECONDS 5

/* The wait before a failed photo's next try doubles up to this. After that it is left to scans. */
#define LONGEST_RETRY_SECONDS 3600

static int note_problem(void *context, const struct row *row, struct error *err)
{
	struct labelling_thread *self = context;

	/* A scan would repeat every old failure; and a path that has gone is no failure. */
	if (!self->scans && *row->photo->content.error)
		log_warning("%s: %s", row->photo->path, row->photo->content.error);
	if (!row->photo->error_may_pass || self->failed.count >= WAITING_LIMIT)
		return 0;
	if (!self->failed.count)
		self->retry_time = clock_seconds() + self->retry_delay;
	return word_list_add_copy(&self->failed, row->photo->path, err);
}

static int label_batch(struct labelling_thread *self, struct catalog *catalog,
		       const struct word_list *paths, bool reread, struct error *err)
{
	struct agent_state *agent_state = self->agent_state;
	struct shared_labeller *shared = agent_state_borrow_model(agent_state);
	struct label_options options = {
		.roots = paths->words,
		.root_count = paths->count,
		.roots_changed = !self->scans,
		.reread = reread,
		.complete = self->scans,
		.copying = COPYING_ALL,
		.report = note_problem,
		.context = self,
	};
	const struct word_list *libraries = &agent_state->config->libraries;
	struct label_counts counts;
	int ret;

	for (size_t i = 0; i < libraries->count; i++)
		options.complete &= word_list_has(paths, libraries->words[i]);
	ret = agent_state_label(agent_state, catalog, shared->labeller, &options, &counts, err);
	agent_state_return_model(agent_state, shared);
	self->has_unused_copies |= self->scans || counts.deleted || counts.replaced;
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
static void label_until_done(struct labelling_thread *self, struct word_list *paths, bool reread)
{
	struct error err, earlier = { 0 };

	if (paths->count)
		drop_repeats(paths);
	while (paths->count && !self->agent_state->stop) {
		struct catalog *catalog;
		int ret = catalog_open(&catalog, self->agent_state->state, CATALOG_CREATE, &err);

		if (!ret)
			ret = label_batch(self, catalog, paths, reread, &err);
		catalog_close(catalog);
		if (!ret || self->agent_state->stop)
			break;
		if (strcmp(err.message, earlier.message) != 0)
			log_error("%s; trying again every %d s", err.message, RETRY_SECONDS);
		earlier = err;
		agent_state_rest(self->agent_state, RETRY_SECONDS);
	}
	word_list_release(paths);
}

static void retry_failed(struct labelling_thread *self)
{
	struct word_list paths = self->failed;

	self->failed = (struct word_list){ 0 };
	self->retry_delay *= 2;
	label_until_done(self, &paths, false);
	if (self->retry_delay > LONGEST_RETRY_SECONDS)
		word_list_release(&self->failed);
	if (!self->failed.count)
		self->retry_delay = RETRY_SECONDS;
}

static int update_scope(struct labelling_thread *self, struct error *err)
{
	struct agent_state *agent_state = self->agent_state;
	int ret = 0;

	if (atomic_exchange(&self->hidden_outdated, false)) {
		ret = library_scope_list_hidden(agent_state, err);
		self->listing_failed = ret;
		if (ret) {
			self->hidden_outdated = true;
			return ret;
		}
		self->scope_recorded = false;
	}
	if (!self->scope_recorded)
		ret = library_scope_record(agent_state, err);
	self->scope_recorded = !ret;
	return ret;
}

/* Returns the seconds until there is more to do, or a negative number if there is nothing. */
static double do_deferred(struct labelling_thread *self)
{
	struct error err;
	int ret = 0;

	if (self->agent_state->stop)
		return -1;
	if (self->failed.count && clock_seconds() >= self->retry_time)
		retry_failed(self);
	if (self->scans)
		ret = update_scope(self, &err);
	if (!ret && self->has_unused_copies) {
		struct catalog *catalog;

		/*
		 * Without waiting for those who read the catalog, since new photos would wait too.
		 */
		ret = catalog_open(&catalog, self->agent_state->state, CATALOG_CREATE, &err);
		if (!ret)
			ret = copies_erase_unused(catalog, false, &err);
		catalog_close(catalog);
		self->has_unused_copies = ret;
	}
	if (ret && ret != -EAGAIN && !self->agent_state->stop &&
	    strcmp(err.message, self->deferred_error.message) != 0) {
		log_error("%s; trying again every %d s", err.message, RETRY_SECONDS);
		self->deferred_error = err;
	}
	if (ret)
		return RETRY_SECONDS;
	return self->failed.count ? MAX(self->retry_time - clock_seconds(), 0) : -1;
}

/* Take the waiting paths, once there are some or after @seconds, unless that is negative. */
static void take_work(struct labelling_thread *self, struct word_list taken[2], double seconds)
{
	struct timespec deadline = { .tv_sec = (time_t)(clock_seconds() + seconds) + 1 };
	int ret = 0;

	pthread_mutex_lock(&self->lock);
	while (!ret && !self->waiting[false].count && !self->waiting[true].count &&
	       !self->agent_state->stop && !(self->hidden_outdated && !self->listing_failed)) {
		self->busy = false;
		if (seconds < 0)
			pthread_cond_wait(&self->has_work, &self->lock);
		else
			ret = pthread_cond_clockwait(&self->has_work, &self->lock, CLOCK_MONOTONIC,
						     &deadline);
	}
	memcpy(taken, self->waiting, sizeof(self->waiting));
	memset(self->waiting, 0, sizeof(self->waiting));
	pthread_mutex_unlock(&self->lock);
}

static void *run_thread(void *argument)
{
	struct labelling_thread *self = argument;
	double pause = do_deferred(self);

	while (!self->agent_state->stop) {
		struct word_list taken[2];
		double start;

		take_work(self, taken, pause);
		if (!taken[false].count && !taken[true].count) {
			pause = do_deferred(self);
			continue;
		}

		start = clock_seconds();
		if (self->scans) {
			self->hidden_outdated = true;
			do_deferred(self);
		}
		label_until_done(self, &taken[true], true);
		label_until_done(self, &taken[false], false);
		pause = do_deferred(self);
		pthread_mutex_lock(&self->lock);
		self->busy = self->waiting[false].count || self->waiting[true].count;
		pthread_mutex_unlock(&self->lock);
		self->batches++;
		/* However often scans are asked for, they take at most half of the time. */
		if (self->scans)
			agent_state_rest(self->agent_state, MIN(clock_seconds() - start, 60));
	}
	return NULL;
}

int labelling_thread_start(struct labelling_thread *self, struct agent_state *agent_state,
			   bool scans, struct error *err)
{
	*self = (struct labelling_thread){
		.agent_state = agent_state,
		.scans = scans,
		.hidden_outdated = scans,
		.retry_delay = RETRY_SECONDS,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.has_work = PTHREAD_COND_INITIALIZER,
	};
	return thread_start(&self->thread, scans ? "scans" : "news", run_thread, self, err);
}

bool labelling_thread_add(struct labelling_thread *self, const char *path, bool reread)
{
	struct word_list *list = &self->waiting[reread];
	struct error ignored;
	bool added;

	pthread_mutex_lock(&self->lock);
	added = list->count < WAITING_LIMIT && !word_list_add_copy(list, path, &ignored);
	if (added)
		self->busy = true;
	pthread_cond_signal(&self->has_work);
	pthread_mutex_unlock(&self->lock);
	return added;
}

void labelling_thread_scan(struct labelling_thread *self)
{
	const struct agent_config *config = self->agent_state->config;

	for (size_t i = 0; !config->no_scan && i < config->libraries.count; i++)
		labelling_thread_add(self, config->libraries.words[i], false);
}

void labelling_thread_list_hidden(struct labelling_thread *self)
{
	pthread_mutex_lock(&self->lock);
	self->hidden_outdated = true;
	pthread_cond_signal(&self->has_work);
	pthread_mutex_unlock(&self->lock);
}

void labelling_thread_stop(struct labelling_thread *self)
{
	if (!self->thread.started)
		return;
	pthread_mutex_lock(&self->lock);
	pthread_cond_signal(&self->has_work);
	pthread_mutex_unlock(&self->lock);
	thread_join(&self->thread);
	word_list_release(&self->waiting[false]);
	word_list_release(&self->waiting[true]);
	word_list_release(&self->failed);
}
