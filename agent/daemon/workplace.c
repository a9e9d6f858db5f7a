// SPDX-License-Identifier: MIT
#include "daemon/workplace.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

/* Fewer photos than this say more about starting up than about speed. */
#define FEWEST_TIMED 16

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

static bool may_go_on(void *context)
{
	struct workplace *workplace = context;

	pacer_wait(&workplace->pacer, 0);
	return !workplace->stop;
}

struct crew workplace_crew(struct workplace *workplace)
{
	return (struct crew){ workplace_threads(workplace), may_go_on, workplace };
}

struct paced_run {
	struct pace pace;
	struct pacer *pacer;
};

static void keep_pace(struct pace *pace, size_t bytes)
{
	pacer_wait(container_of(pace, struct paced_run, pace)->pacer, bytes);
}

int workplace_label(struct workplace *workplace, struct catalog *catalog, struct labeller *labeller,
		    const struct label_options *given, struct label_counts *counts,
		    struct error *err)
{
	const struct agent_config *config = workplace->config;
	struct paced_run paced = { { keep_pace }, &workplace->pacer };
	struct label_options options = *given;
	double start = clock_seconds();
	int ret;

	options.access = &workplace->remote.access;
	options.threads = given->delegate ? given->delegate->threads : workplace_threads(workplace);
	options.pace = &paced.pace;
	options.file_size_limit = config->max_file_size;
	options.limits = (struct decode_settings){ .pixel_limit = config->max_pixels,
						   .seconds_limit = DECODE_SECONDS_LIMIT };
	options.stop = &workplace->stop;
	ret = label_run(catalog, labeller, &options, counts, err);

	workplace->computed += counts->computed;
	workplace->reused += counts->reused;
	workplace->deleted += counts->deleted;
	workplace->bytes_read += counts->bytes_read;
	if (!given->delegate && counts->computed >= MAX(FEWEST_TIMED, counts->photos / 2))
		workplace->seconds_per_photo = (clock_seconds() - start) / (double)counts->computed;
	if (ret == ERROR_GPU_LOST)
		workplace->stranded = true;
	return ret;
}
