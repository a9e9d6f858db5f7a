// SPDX-License-Identifier: MIT
/*
 * A worker's batch on the GPU. Whatever the device cannot do for a photo, the host does for it
 * alone.
 */
#include <stdlib.h>

#include "catalog/crash_notes.h"
#include "image/format.h"
#include "ingest/pipeline_internal.h"

struct passenger {
	struct gpu_photo photo;
	struct job *job;
};

_Static_assert(LABELS_KEPT == GPU_LABELS, "the device keeps as many labels as the catalog");

/* A failure is the photo's own, and is recorded in its job. */
static bool decode_on_host(struct worker *worker, struct passenger *passenger)
{
	struct decode_settings settings = pipeline_decode_settings(worker->pipeline);
	struct picture *picture = &passenger->photo.jpeg.picture;
	struct job *job = passenger->job;
	int ret;

	jpeg_outline_release(&passenger->photo.jpeg);
	picture->pixels =
		malloc(PIXEL_BYTES * settings.preprocess.width * settings.preprocess.height);
	crashes_suspect(&job->photo.content.digest);
	ret = worker_decoder(worker) && picture->pixels ?
		decoder_make_picture(worker->decoder, picture, job_source(worker->pipeline, job),
				     &worker->err) :
		error_memory(&worker->err);
	crashes_suspect(NULL);
	if (ret)
		job_record_failure(worker, job, ret);
	return !ret;
}

/* Returns whether the photo is ready for the device. @flags are for jpeg_outline(). */
static bool prepare(struct worker *worker, struct passenger *passenger, unsigned int flags)
{
	struct decode_settings settings = pipeline_decode_settings(worker->pipeline);
	const struct read_request *read = &passenger->job->read;
	bool plain = (passenger->job->from_copy || !settings.preprocess.copies.side) &&
		format_sniff(read->data, read->size) == FORMAT_JPEG && worker->pipeline->reader &&
		arena_holds(reader_arena(worker->pipeline->reader), read->data);

	crashes_suspect(&passenger->job->photo.content.digest);
	plain = plain &&
		jpeg_outline(&passenger->photo.jpeg, read->data, read->size, &settings, flags);
	crashes_suspect(NULL);
	return plain || decode_on_host(worker, passenger);
}

/*
 * A core shrinks a large photo faster than a card's decoder does, so the card gets those only from
 * the workers for which no core is free.
 */
static size_t prepare_batch(struct worker *worker, struct gpu_photo **photos,
			    struct passenger *passengers, size_t count)
{
	struct device *device = worker->pipeline->labeller->loaded.device;
	bool shrinks = device->gpu->facts.shrinks;
	bool has_core = ++device->host_decoders <= worker->pipeline->options->threads || !shrinks;
	unsigned int flags = (shrinks ? OUTLINE_SHRINKS : 0) | (has_core ? 0 : OUTLINE_LARGE);
	size_t ready = 0;

	device->host_decoders -= !has_core;
	for (size_t i = 0; i < count; i++)
		if (prepare(worker, &passengers[i], flags))
			photos[ready++] = &passengers[i].photo;
	device->host_decoders -= has_core;
	return ready;
}

/* Leaves in @photos those that the host has now decoded, for another run. */
static int run(struct worker *worker, struct gpu_photo **photos, size_t *count)
{
	struct pipeline *pipeline = worker->pipeline;
	struct gpu_engine *engine = pipeline->labeller->loaded.gpu_engine;
	size_t again = 0;
	int ret = gpu_engine_run(engine, photos, *count, &worker->err);

	for (size_t i = 0; !ret && i < *count; i++) {
		struct passenger *passenger = container_of(photos[i], struct passenger, photo);
		struct job *job = passenger->job;

		if (photos[i]->result == GPU_UNDECODED && decode_on_host(worker, passenger))
			photos[again++] = photos[i];
		if (photos[i]->result != GPU_DONE)
			continue;
		job->outcome = OUTCOME_COMPUTED;
		if (!job_source(pipeline, job).is_copy)
			job->photo.content.facts = photos[i]->jpeg.picture.facts;
		job->prediction.count = gpu_engine_kept(engine);
		pipeline->gpu_computed++;
		pipeline->gpu_decoded += !!photos[i]->jpeg.data;
	}
	*count = again;
	return ret;
}

int offload_batch(struct worker *worker, struct job **jobs, size_t count)
{
	struct passenger *passengers = calloc(count, sizeof(*passengers));
	struct gpu_photo *photos[GPU_BATCH_LIMIT];
	size_t waiting;
	int ret = 0;

	if (!passengers)
		return error_memory(&worker->err);
	for (size_t i = 0; i < count; i++) {
		passengers[i].job = jobs[i];
		passengers[i].photo.features = jobs[i]->features;
		passengers[i].photo.labels = jobs[i]->prediction.labels;
	}
	waiting = prepare_batch(worker, photos, passengers, count);
	while (!ret && waiting)
		ret = run(worker, photos, &waiting);
	for (size_t i = 0; i < count; i++) {
		free(passengers[i].photo.jpeg.picture.pixels);
		jpeg_outline_release(&passengers[i].photo.jpeg);
	}
	free(passengers);
	return ret ? device_give_up(worker->pipeline->labeller->loaded.device, ret, &worker->err) :
		     0;
}
