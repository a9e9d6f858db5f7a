// SPDX-License-Identifier: MIT
#include "daemon/agent_state.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "catalog/maintenance/maintenance.h"
#include "compact/copies_suit_model.h"
#include "ingest/photo_sample.h"

/* Fewer photos than this say more about starting up than about speed. */
#define FEWEST_TIMED 16

/* The longest that a photo of the libraries waits for uploads to leave the GPU. */
#define GIVE_WAY_MILLISECONDS 10

/* Under the agent state's lock. */
static void drop_reference(struct shared_labeller *shared)
{
	if (!shared || --shared->users)
		return;
	uploads_close(shared->uploads);
	labeller_close(shared->labeller);
	free(shared);
}

int agent_state_threads(const struct agent_state *agent_state)
{
	return (int)agent_state->config->threads ?: thread_cpu_count();
}

/*
 * A cluster's members read alike and have one calibration, which is no single member's to choose.
 */
static int adapt(struct agent_state *agent_state, const struct shared_labeller *shared,
		 struct catalog *catalog, struct error *err)
{
	const struct agent_config *config = agent_state->config;
	struct catalog_context ctx = agent_state_context(agent_state, catalog, shared);
	struct sample_source source = sample_source_make(&ctx, agent_state->host.pool);
	struct labeller *labeller = shared->labeller;
	struct copy_use use;
	int ret = 0;

	source.roots = config->libraries;
	source.filter = config->filter;
	if (!config->cluster)
		ret = copies_choose_for_model(&use, catalog, &labeller->loaded, labeller->copies,
					      &source.sampler, err);
	if (ret > 0)
		ret = labeller_use_copies(labeller, catalog, &use, err);
	if (ret)
		return ret;
	if (config->cluster && labeller_lacks_calibration(labeller))
		return error_set(err, ERROR_FEW_SAMPLES,
				 "the cluster has no int8 calibration here yet: see 'ndpipe model "
				 "use --precision int8 --cluster DIR'");
	return labeller_calibrate(labeller, &source, INT8_ENOUGH_PHOTOS, err);
}

/* fp32 stands in for int8 until there is a calibration. */
static int open_labeller(struct shared_labeller *shared, struct agent_state *agent_state,
			 struct catalog *catalog, struct error *err)
{
	const struct agent_config *config = agent_state->config;
	struct model_choice choice = { .model = config->model,
				       .fit = config->fit + 1,
				       .int8 = int8_choice_of(config->precision),
				       .copies = config->copies,
				       .pool = agent_state->host.pool };
	struct catalog_counts counts;
	int ret = labeller_open(&shared->labeller, catalog, &choice, err);

	if (!ret)
		ret = adapt(agent_state, shared, catalog, err);
	if (ret != ERROR_FEW_SAMPLES)
		return ret;
	log_warning("%s; using fp32 meanwhile", err->message);
	labeller_close(shared->labeller);
	choice.int8 = INT8_OFF;
	ret = labeller_open(&shared->labeller, catalog, &choice, err);
	if (!ret)
		ret = catalog_count(catalog, &counts, err);
	if (!ret && !config->cluster)
		shared->awaited_photos = MAX(INT8_ENOUGH_PHOTOS, 2 * counts.photos);
	return ret;
}

static void warn_of_other_default(const struct backbone *usual, const struct labeller *labeller)
{
	const struct backbone *own = &labeller->backbone;
	bool same_otherwise = !strcmp(usual->model, own->model) && usual->fit == own->fit &&
		usual->int8 == own->int8;

	log_warning("the catalog's default is %s (fit %s, %s), but the agent's settings keep the "
		    "agent on %s (fit %s, %s)%s",
		    usual->model, usual->fit == FIT_DEFAULT ? "default" : fit_name(usual->fit),
		    usual->int8 ? "int8" : "fp32", own->model,
		    fit_name(labeller->model->config.preprocess.fit), own->int8 ? "int8" : "fp32",
		    same_otherwise ? ", with other weights, preprocessing or copies" : "");
}

/*
 * Searches see only backbones that are or have been the default, and training only the default.
 * So one that the settings name becomes the default when the agent starts. If "model use" later
 * combines with the settings into one that never was, that does too.
 */
static int register_model(struct agent_state *agent_state, struct labeller *labeller,
			  struct catalog *catalog, bool adopt, struct error *err)
{
	const struct agent_config *config = agent_state->config;
	struct backbone usual = { 0 }, known = { 0 };
	bool differs, replaces;
	int ret;

	ret = backbone_find_default(catalog, &usual, err);
	if (ret < 0)
		return ret;
	ret = backbone_find(catalog, &known, &labeller->backbone.key, err);
	if (ret < 0)
		return ret;
	differs = usual.id && usual.id != known.id &&
		(config->model || config->fit >= 0 || config->precision != PRECISION_DEFAULT ||
		 config->copies != COPIES_AUTO);
	replaces = differs && (!agent_state->current || !known.adopted);
	ret = labeller_register(labeller, catalog, adopt || replaces, err);
	if (ret)
		return ret;
	if (replaces)
		log_note(
			"the catalog's default is now %s (fit %s, %s), as the agent's settings ask",
			labeller->backbone.model, fit_name(labeller->model->config.preprocess.fit),
			labeller_precision(labeller));
	else if (differs && !adopt)
		warn_of_other_default(&usual, labeller);
	return 0;
}

/*
 * With @adopt_int8, a model in int8 takes over as the default from the fp32 that stood in for it.
 */
static int load_model(struct agent_state *agent_state, struct catalog *catalog, bool adopt_int8,
		      struct error *err)
{
	struct shared_labeller *shared = calloc(1, sizeof(*shared));
	struct backbone usual = { 0 };
	int ret;

	if (!shared)
		return error_memory(err);
	shared->users = 1;
	ret = open_labeller(shared, agent_state, catalog, err);
	if (!ret)
		ret = labeller_use_device(shared->labeller, &agent_state->device, err);
	if (!ret)
		ret = register_model(agent_state, shared->labeller, catalog,
				     adopt_int8 && shared->labeller->backbone.int8, err);
	if (!ret)
		ret = backbone_find_default(catalog, &usual, err);
	if (ret < 0) {
		drop_reference(shared);
		return ret;
	}
	shared->adopted = usual.adopted;
	pthread_mutex_lock(&agent_state->lock);
	drop_reference(agent_state->current);
	agent_state->current = shared;
	pthread_mutex_unlock(&agent_state->lock);
	loaded_model_announce(&shared->labeller->loaded, agent_state_threads(agent_state));
	return 0;
}

int agent_state_refresh(struct agent_state *agent_state, struct catalog *catalog, struct error *err)
{
	const struct shared_labeller *current;
	struct backbone usual = { 0 };
	struct catalog_counts counts;
	bool stands_in, outdated;
	int ret = backbone_find_default(catalog, &usual, err);

	if (ret < 0)
		return ret;
	pthread_mutex_lock(&agent_state->loading);
	current = agent_state->current;
	stands_in = current && current->awaited_photos;
	outdated = !current || current->adopted != usual.adopted ||
		(stands_in && !catalog_count(catalog, &counts, &(struct error){ 0 }) &&
		 counts.photos >= current->awaited_photos);
	ret = 0;
	if (outdated)
		ret = load_model(agent_state, catalog,
				 stands_in && current->labeller->backbone.id == usual.id, err);
	pthread_mutex_unlock(&agent_state->loading);
	return ret ?: outdated;
}

void agent_state_release(struct agent_state *agent_state)
{
	query_cache_release(&agent_state->query_cache);
	drop_reference(agent_state->current);
	device_close(&agent_state->device);
	word_list_release(&agent_state->hidden.paths);
}

void agent_state_rest(const struct agent_state *agent_state, double seconds)
{
	for (double until = clock_seconds() + seconds;
	     clock_seconds() < until && !agent_state->stop;)
		usleep(100000);
}

struct shared_labeller *agent_state_borrow_model(struct agent_state *agent_state)
{
	struct shared_labeller *shared;

	pthread_mutex_lock(&agent_state->lock);
	shared = agent_state->current;
	shared->users++;
	pthread_mutex_unlock(&agent_state->lock);
	return shared;
}

void agent_state_return_model(struct agent_state *agent_state, struct shared_labeller *shared)
{
	pthread_mutex_lock(&agent_state->lock);
	drop_reference(shared);
	pthread_mutex_unlock(&agent_state->lock);
}

struct catalog_context agent_state_context(struct agent_state *agent_state, struct catalog *catalog,
					   const struct shared_labeller *shared)
{
	return (struct catalog_context){ .catalog = catalog,
					 .source = &agent_state->watcher.files.source,
					 .libraries = &agent_state->config->libraries,
					 .limits = agent_state->host.limits,
					 .file_size_limit = agent_state->host.file_size_limit,
					 .labeller = shared->labeller };
}

int agent_state_label_upload(struct agent_state *agent_state, const struct upload *upload,
			     struct error *err)
{
	struct shared_labeller *shared = agent_state_borrow_model(agent_state);
	struct catalog *catalog = NULL;
	int ret = 0;

	pthread_mutex_lock(&agent_state->lock);
	if (!shared->uploads)
		ret = uploads_open(&shared->uploads, shared->labeller, &agent_state->host.limits,
				   agent_state_threads(agent_state), err);
	pthread_mutex_unlock(&agent_state->lock);

	agent_state->uploads++;
	if (!ret)
		ret = catalog_open(&catalog, agent_state->state, CATALOG_PEEK, err);
	if (!ret)
		ret = uploads_label(shared->uploads, catalog, upload, err);
	agent_state->uploads--;
	if (ret == ERROR_GPU_LOST)
		agent_state->gpu_lost = true;
	catalog_close(catalog);
	agent_state_return_model(agent_state, shared);
	return ret;
}

struct observed_run {
	struct run_observer observer;
	struct agent_state *agent_state;
	bool on_gpu;
	struct label_counts counted; /* what the agent state's totals have already */
};

/* A first scan may take days, and whoever watches the totals should see it move. */
static int count_progress(struct run_observer *observer, const struct label_counts *counts,
			  struct error *err)
{
	struct observed_run *run = container_of(observer, struct observed_run, observer);
	struct agent_state *agent_state = run->agent_state;

	agent_state->computed += counts->computed - run->counted.computed;
	agent_state->reused += counts->reused - run->counted.reused;
	agent_state->deleted += counts->deleted - run->counted.deleted;
	agent_state->bytes_read += counts->bytes_read - run->counted.bytes_read;
	run->counted = *counts;
	return 0;
}

/* The kernel puts uploads first on the CPU, but a GPU knows nothing of a thread's priority. */
static void throttle(struct run_observer *observer, size_t bytes)
{
	const struct observed_run *run = container_of(observer, struct observed_run, observer);
	struct agent_state *agent_state = run->agent_state;

	agent_state->work++;
	rate_limiter_wait(&agent_state->limiter, bytes);
	for (int i = 0; run->on_gpu && agent_state->uploads && i < GIVE_WAY_MILLISECONDS; i++)
		usleep(1000);
}

int agent_state_label(struct agent_state *agent_state, struct catalog *catalog,
		      struct labeller *labeller, const struct label_options *given,
		      struct label_counts *counts, struct error *err)
{
	struct observed_run run = { .observer = { .progress = count_progress,
						  .throttle = throttle },
				    .agent_state = agent_state,
				    .on_gpu = labeller_gpu(labeller) };
	struct label_options options = *given;
	double start = clock_seconds();
	int ret;

	options.source = &agent_state->watcher.files.source;
	options.threads = given->remote_encoder ? given->remote_encoder->threads :
						  agent_state_threads(agent_state);
	options.observer = &run.observer;
	options.file_size_limit = agent_state->host.file_size_limit;
	options.limits = agent_state->host.limits;
	options.stop = &agent_state->stop;
	ret = label_run(catalog, labeller, &options, counts, err);

	count_progress(&run.observer, counts, err);
	if (!given->remote_encoder && counts->computed >= MAX(FEWEST_TIMED, counts->photos / 2))
		agent_state->seconds_per_photo =
			(clock_seconds() - start) / (double)counts->computed;
	if (ret == ERROR_GPU_LOST)
		agent_state->gpu_lost = true;
	return ret;
}
