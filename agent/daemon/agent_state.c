// SPDX-License-Identifier: MIT
#include "daemon/agent_state.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "catalog/maintenance/maintenance.h"
#include "compact/suitability.h"
#include "ingest/photo_sample.h"

/* Fewer photos than this say more about starting up than about speed. */
#define FEWEST_TIMED 16

/* The longest that a photo of the libraries waits for uploads to leave the GPU. */
#define GIVE_WAY_MILLISECONDS 10

/* Under the agent state's lock. */
static void let_go(struct shared_labeller *shared)
{
	if (!shared || --shared->users)
		return;
	uploads_close(shared->uploads);
	labeller_close(shared->labeller);
	free(shared);
}

void agent_state_note_wait(struct agent_state *agent_state, const char *head,
			   const struct error *cause)
{
	struct error wait = { 0 };

	if (head)
		error_format(&wait, "to train the head '%s': %s", head, cause->message);
	pthread_mutex_lock(&agent_state->lock);
	agent_state->training_wait = wait;
	pthread_mutex_unlock(&agent_state->lock);
}

int agent_state_threads(const struct agent_state *agent_state)
{
	return (int)agent_state->config->threads ?: thread_cpu_count();
}

static struct decode_settings decode_limits(const struct agent_config *config)
{
	return (struct decode_settings){ .pixel_limit = config->max_pixels,
					 .seconds_limit = DECODE_SECONDS_LIMIT };
}

/*
 * A cluster's members read alike and have one calibration, which is no single member's to choose.
 */
static int adapt(struct agent_state *agent_state, const struct shared_labeller *shared,
		 struct catalog *catalog, struct error *err)
{
	const struct agent_config *config = agent_state->config;
	struct catalog_context ctx = agent_state_context(agent_state, catalog, shared);
	struct sample_source source =
		sample_source_make(&ctx, agent_state_thread_pool(agent_state));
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
				       .copies = config->copies };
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

static bool is_outdated(const struct shared_labeller *shared, struct catalog *catalog,
			const struct backbone *usual)
{
	struct catalog_counts counts;

	if (!shared || shared->adopted != usual->adopted)
		return true;
	return shared->awaited_photos && !catalog_count(catalog, &counts, &(struct error){ 0 }) &&
		counts.photos >= shared->awaited_photos;
}

static bool chooses_own_model(const struct agent_config *config)
{
	return config->model || config->fit >= 0 || config->precision != PRECISION_DEFAULT ||
		config->copies != COPIES_AUTO;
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
static int enrol(struct agent_state *agent_state, struct labeller *labeller,
		 struct catalog *catalog, bool adopt, struct error *err)
{
	struct backbone usual = { 0 }, known = { 0 };
	bool differs, replaces;
	int ret;

	ret = backbone_find_default(catalog, &usual, err);
	if (ret < 0)
		return ret;
	ret = backbone_find(catalog, &known, &labeller->backbone.key, err);
	if (ret < 0)
		return ret;
	differs = usual.id && usual.id != known.id && chooses_own_model(agent_state->config);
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

static int load_model(struct agent_state *agent_state, struct catalog *catalog, bool stand_in_leads,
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
		ret = enrol(agent_state, shared->labeller, catalog,
			    stand_in_leads && shared->labeller->backbone.int8, err);
	if (!ret)
		ret = backbone_find_default(catalog, &usual, err);
	if (ret < 0) {
		let_go(shared);
		return ret;
	}
	shared->adopted = usual.adopted;
	pthread_mutex_lock(&agent_state->lock);
	let_go(agent_state->current);
	agent_state->current = shared;
	pthread_mutex_unlock(&agent_state->lock);
	loaded_model_announce(&shared->labeller->loaded, agent_state_threads(agent_state));
	return 0;
}

int agent_state_refresh(struct agent_state *agent_state, struct catalog *catalog, struct error *err)
{
	const struct shared_labeller *current;
	struct backbone usual = { 0 };
	int ret = backbone_find_default(catalog, &usual, err);

	pthread_mutex_lock(&agent_state->loading);
	current = agent_state->current;
	if (ret >= 0 && is_outdated(current, catalog, &usual)) {
		ret = load_model(agent_state, catalog,
				 current && current->awaited_photos &&
					 current->labeller->backbone.id == usual.id,
				 err);
		if (!ret)
			ret = 1;
	} else {
		ret = MIN(ret, 0);
	}
	pthread_mutex_unlock(&agent_state->loading);
	return ret;
}

void agent_state_release(struct agent_state *agent_state)
{
	let_go(agent_state->current);
	device_close(&agent_state->device);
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
	let_go(shared);
	pthread_mutex_unlock(&agent_state->lock);
}

struct catalog_context agent_state_context(struct agent_state *agent_state, struct catalog *catalog,
					   const struct shared_labeller *shared)
{
	return (struct catalog_context){ .catalog = catalog,
					 .source = &agent_state->watcher.files.source,
					 .libraries = &agent_state->config->libraries,
					 .limits = decode_limits(agent_state->config),
					 .file_size_limit = agent_state->config->max_file_size,
					 .labeller = shared->labeller };
}

int agent_state_label_upload(struct agent_state *agent_state, const struct upload *upload,
			     struct error *err)
{
	struct shared_labeller *shared = agent_state_borrow_model(agent_state);
	struct decode_settings limits = decode_limits(agent_state->config);
	struct catalog *catalog = NULL;
	int ret = 0;

	pthread_mutex_lock(&agent_state->lock);
	if (!shared->uploads)
		ret = uploads_open(&shared->uploads, shared->labeller, &limits,
				   agent_state_threads(agent_state), err);
	pthread_mutex_unlock(&agent_state->lock);

	agent_state->uploads++;
	if (!ret)
		ret = catalog_open(&catalog, agent_state->state, CATALOG_PEEK, err);
	if (!ret)
		ret = uploads_label(shared->uploads, catalog, upload, err);
	agent_state->uploads--;
	if (ret == ERROR_GPU_LOST)
		agent_state->stranded = true;
	catalog_close(catalog);
	agent_state_return_model(agent_state, shared);
	return ret;
}

static bool may_go_on(void *context)
{
	struct agent_state *agent_state = context;

	agent_state->work++;
	pacer_wait(&agent_state->pacer, 0);
	return !agent_state->stop;
}

struct thread_pool agent_state_thread_pool(struct agent_state *agent_state)
{
	return (struct thread_pool){ .threads = agent_state_threads(agent_state),
				     .may_go_on = may_go_on,
				     .context = agent_state };
}

struct paced_run {
	struct pace pace;
	struct agent_state *agent_state;
	bool on_gpu;
	const struct label_options *given;
	struct label_counts counted; /* what the agent state's totals have already */
};

static int pass_row(void *context, const struct row *row, struct error *err)
{
	const struct label_options *given = ((struct paced_run *)context)->given;

	return given->report(given->context, row, err);
}

/* A first scan may take days, and whoever watches the totals should see it move. */
static int count_progress(void *context, const struct label_counts *counts, struct error *err)
{
	struct paced_run *paced = context;
	struct agent_state *agent_state = paced->agent_state;

	agent_state->computed += counts->computed - paced->counted.computed;
	agent_state->reused += counts->reused - paced->counted.reused;
	agent_state->deleted += counts->deleted - paced->counted.deleted;
	agent_state->bytes_read += counts->bytes_read - paced->counted.bytes_read;
	paced->counted = *counts;
	return 0;
}

/* The kernel puts uploads first on the CPU, but a GPU knows nothing of a thread's priority. */
static void keep_pace(struct pace *pace, size_t bytes)
{
	const struct paced_run *paced = container_of(pace, struct paced_run, pace);
	struct agent_state *agent_state = paced->agent_state;

	agent_state->work++;
	pacer_wait(&agent_state->pacer, bytes);
	for (int i = 0; paced->on_gpu && agent_state->uploads && i < GIVE_WAY_MILLISECONDS; i++)
		usleep(1000);
}

int agent_state_label(struct agent_state *agent_state, struct catalog *catalog,
		      struct labeller *labeller, const struct label_options *given,
		      struct label_counts *counts, struct error *err)
{
	const struct agent_config *config = agent_state->config;
	struct paced_run paced = { .pace = { .wait = keep_pace },
				   .agent_state = agent_state,
				   .on_gpu = labeller_gpu(labeller),
				   .given = given };
	struct label_options options = *given;
	double start = clock_seconds();
	int ret;

	options.source = &agent_state->watcher.files.source;
	options.threads = given->remote_encoder ? given->remote_encoder->threads :
						  agent_state_threads(agent_state);
	options.pace = &paced.pace;
	options.file_size_limit = config->max_file_size;
	options.limits = decode_limits(config);
	options.stop = &agent_state->stop;
	options.report = pass_row;
	options.idle = count_progress;
	options.context = &paced;
	ret = label_run(catalog, labeller, &options, counts, err);

	count_progress(&paced, counts, err);
	if (!given->remote_encoder && counts->computed >= MAX(FEWEST_TIMED, counts->photos / 2))
		agent_state->seconds_per_photo =
			(clock_seconds() - start) / (double)counts->computed;
	if (ret == ERROR_GPU_LOST)
		agent_state->stranded = true;
	return ret;
}
