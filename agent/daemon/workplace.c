// SPDX-License-Identifier: MIT
#include "daemon/workplace.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "catalog/care.h"
#include "label/compact/choice.h"
#include "label/int8.h"

/* Fewer photos than this say more about starting up than about speed. */
#define FEWEST_TIMED 16

/* The longest that a photo of the libraries waits for uploads to leave the GPU. */
#define GIVE_WAY_MILLISECONDS 10

/* Under the workplace's lock. */
static void let_go(struct shared_labeller *shared)
{
	if (!shared || --shared->users)
		return;
	uploads_close(shared->uploads);
	labeller_close(shared->labeller);
	free(shared);
}

void workplace_note_wait(struct workplace *workplace, const char *head, const struct error *cause)
{
	struct error wait = { "" };

	if (head)
		error_format(&wait, "to train the head '%s': %s", head, cause->message);
	pthread_mutex_lock(&workplace->lock);
	workplace->training_wait = wait;
	pthread_mutex_unlock(&workplace->lock);
}

int workplace_threads(const struct workplace *workplace)
{
	return (int)workplace->config->threads ?: thread_cpu_count();
}

static struct decode_settings decode_limits(const struct agent_config *config)
{
	return (struct decode_settings){ .pixel_limit = config->max_pixels,
					 .seconds_limit = DECODE_SECONDS_LIMIT };
}

/* A cluster's members read alike and have one calibration, which is no single member's to choose. */
static int adapt(struct workplace *workplace, struct labeller *labeller, struct catalog *catalog,
		 struct error *err)
{
	const struct agent_config *config = workplace->config;
	struct specimen_source source = { &workplace->remote.access,
					  config->libraries,
					  catalog,
					  config->filter,
					  config->max_file_size,
					  decode_limits(config),
					  workplace_crew(workplace) };
	int ret = config->cluster ? 0 : labeller_choose_copies(labeller, &source, err);

	if (ret)
		return ret;
	if (config->cluster && labeller_lacks_calibration(labeller))
		return error_set(
			err, ERROR_FEW_SPECIMENS,
			"the cluster has no int8 calibration here yet: see 'ndpipe model use --precision int8 --cluster DIR'");
	return labeller_calibrate(labeller, &source, INT8_ENOUGH_PHOTOS, err);
}

/* fp32 stands in for int8 until there is a calibration. */
static int open_labeller(struct shared_labeller *shared, struct workplace *workplace,
			 struct catalog *catalog, struct error *err)
{
	const struct agent_config *config = workplace->config;
	struct model_choice choice = { config->model, config->fit + 1,
				       .int8 = int8_choice_of(config->precision),
				       .copies = config->copies };
	struct catalog_counts counts;
	int ret = labeller_open(&shared->labeller, catalog, &choice, err) ?:
		adapt(workplace, shared->labeller, catalog, err);

	if (ret != ERROR_FEW_SPECIMENS)
		return ret;
	log_warning("%s; using fp32 meanwhile", err->message);
	labeller_close(shared->labeller);
	choice.int8 = INT8_OFF;
	ret = labeller_open(&shared->labeller, catalog, &choice, err) ?:
		catalog_count(catalog, &counts, err);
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
static int enrol(struct workplace *workplace, struct labeller *labeller, struct catalog *catalog,
		 bool adopt, struct error *err)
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
	differs = usual.id && usual.id != known.id && chooses_own_model(workplace->config);
	replaces = differs && (!workplace->current || !known.adopted);
	ret = labeller_enrol(labeller, catalog, adopt || replaces, err);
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

static int load_model(struct workplace *workplace, struct catalog *catalog, bool stand_in_leads,
		      struct error *err)
{
	struct shared_labeller *shared = calloc(1, sizeof(*shared));
	struct backbone usual = { 0 };
	int ret;

	if (!shared)
		return error_memory(err);
	shared->users = 1;
	ret = open_labeller(shared, workplace, catalog, err);
	if (!ret)
		ret = labeller_use_device(shared->labeller, &workplace->device, err);
	if (!ret)
		ret = enrol(workplace, shared->labeller, catalog,
			    stand_in_leads && shared->labeller->backbone.int8, err);
	if (!ret)
		ret = backbone_find_default(catalog, &usual, err);
	if (ret < 0) {
		let_go(shared);
		return ret;
	}
	shared->adopted = usual.adopted;
	pthread_mutex_lock(&workplace->lock);
	let_go(workplace->current);
	workplace->current = shared;
	pthread_mutex_unlock(&workplace->lock);
	labeller_announce(shared->labeller, workplace_threads(workplace));
	return 0;
}

int workplace_refresh(struct workplace *workplace, struct catalog *catalog, struct error *err)
{
	const struct shared_labeller *current;
	struct backbone usual = { 0 };
	int ret = backbone_find_default(catalog, &usual, err);

	pthread_mutex_lock(&workplace->loading);
	current = workplace->current;
	if (ret >= 0 && is_outdated(current, catalog, &usual))
		ret = load_model(workplace, catalog, current && current->awaited_photos && current->labeller->backbone.id == usual.id, err) ?: 1;
	else
		ret = MIN(ret, 0);
	pthread_mutex_unlock(&workplace->loading);
	return ret;
}

void workplace_release(struct workplace *workplace)
{
	let_go(workplace->current);
	device_close(&workplace->device);
}

void workplace_rest(const struct workplace *workplace, double seconds)
{
	for (double until = clock_seconds() + seconds; clock_seconds() < until && !workplace->stop;)
		usleep(100000);
}

struct shared_labeller *workplace_borrow_model(struct workplace *workplace)
{
	struct shared_labeller *shared;

	pthread_mutex_lock(&workplace->lock);
	shared = workplace->current;
	shared->users++;
	pthread_mutex_unlock(&workplace->lock);
	return shared;
}

void workplace_return_model(struct workplace *workplace, struct shared_labeller *shared)
{
	pthread_mutex_lock(&workplace->lock);
	let_go(shared);
	pthread_mutex_unlock(&workplace->lock);
}

struct site workplace_site(struct workplace *workplace, struct catalog *catalog,
			   const struct shared_labeller *shared)
{
	return (struct site){ .catalog = catalog,
			      .access = &workplace->remote.access,
			      .libraries = &workplace->config->libraries,
			      .limits = decode_limits(workplace->config),
			      .file_size_limit = workplace->config->max_file_size,
			      .labeller = shared->labeller };
}

int workplace_label_upload(struct workplace *workplace, const struct upload *upload,
			   struct error *err)
{
	struct shared_labeller *shared = workplace_borrow_model(workplace);
	struct decode_settings limits = decode_limits(workplace->config);
	struct catalog *catalog = NULL;
	int ret = 0;

	pthread_mutex_lock(&workplace->lock);
	if (!shared->uploads)
		ret = uploads_open(&shared->uploads, shared->labeller, &limits,
				   workplace_threads(workplace), err);
	pthread_mutex_unlock(&workplace->lock);

	workplace->uploads++;
	ret = ret ?: catalog_open(&catalog, workplace->state, CATALOG_PEEK, err);
	ret = ret ?: uploads_label(shared->uploads, catalog, upload, err);
	workplace->uploads--;
	if (ret == ERROR_GPU_LOST)
		workplace->stranded = true;
	catalog_close(catalog);
	workplace_return_model(workplace, shared);
	return ret;
}

static bool may_go_on(void *context)
{
	struct workplace *workplace = context;

	workplace->work++;
	pacer_wait(&workplace->pacer, 0);
	return !workplace->stop;
}

struct crew workplace_crew(struct workplace *workplace)
{
	return (struct crew){ workplace_threads(workplace), may_go_on, workplace };
}

struct paced_run {
	struct pace pace;
	struct workplace *workplace;
	bool on_gpu;
	const struct label_options *given;
	struct label_counts counted; /* what the workplace's totals have already */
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
	struct workplace *workplace = paced->workplace;

	workplace->computed += counts->computed - paced->counted.computed;
	workplace->reused += counts->reused - paced->counted.reused;
	workplace->deleted += counts->deleted - paced->counted.deleted;
	workplace->bytes_read += counts->bytes_read - paced->counted.bytes_read;
	paced->counted = *counts;
	return 0;
}

/* The kernel puts uploads first on the CPU, but a GPU knows nothing of a thread's priority. */
static void keep_pace(struct pace *pace, size_t bytes)
{
	const struct paced_run *paced = container_of(pace, struct paced_run, pace);
	struct workplace *workplace = paced->workplace;

	workplace->work++;
	pacer_wait(&workplace->pacer, bytes);
	for (int i = 0; paced->on_gpu && workplace->uploads && i < GIVE_WAY_MILLISECONDS; i++)
		usleep(1000);
}

int workplace_label(struct workplace *workplace, struct catalog *catalog, struct labeller *labeller,
		    const struct label_options *given, struct label_counts *counts,
		    struct error *err)
{
	const struct agent_config *config = workplace->config;
	struct paced_run paced = { { keep_pace }, workplace, labeller_on_gpu(labeller), given };
	struct label_options options = *given;
	double start = clock_seconds();
	int ret;

	options.access = &workplace->remote.access;
	options.threads = given->delegate ? given->delegate->threads : workplace_threads(workplace);
	options.pace = &paced.pace;
	options.file_size_limit = config->max_file_size;
	options.limits = decode_limits(config);
	options.stop = &workplace->stop;
	options.report = pass_row;
	options.idle = count_progress;
	options.context = &paced;
	ret = label_run(catalog, labeller, &options, counts, err);

	count_progress(&paced, counts, err);
	if (!given->delegate && counts->computed >= MAX(FEWEST_TIMED, counts->photos / 2))
		workplace->seconds_per_photo = (clock_seconds() - start) / (double)counts->computed;
	if (ret == ERROR_GPU_LOST)
		workplace->stranded = true;
	return ret;
}
