// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "base/log.h"
#include "base/thread.h"
#include "ingest/pipeline_internal.h"

/* Room for a camera's photo with each worker, and one more on its way. */
#define ARENA_PER_THREAD (8 * MIB)
#define SMALLEST_ARENA (16 * MIB)
/* For a GPU, a worker holds several at once. */
#define GPU_ARENA_FACTOR 4
/* Workers beyond the cores, which mostly wait for the card's decoder. */
#define GPU_DECODER_WORKERS 4

/* The threads of a run: these, and then the workers. */
enum {
	SCANNER,
	READER,
	ESTIMATOR,
	FIRST_WORKER
};

void pipeline_fail(struct pipeline *pipeline, int status, const struct error *err)
{
	pthread_mutex_lock(&pipeline->lock);
	if (!pipeline->status) {
		pipeline->status = status;
		pipeline->error = *err;
	}
	pthread_mutex_unlock(&pipeline->lock);
	pipeline->stopping = true;
}

void pipeline_check_stop(struct pipeline *pipeline)
{
	struct error err;

	if (pipeline->options->stop && *pipeline->options->stop)
		pipeline_fail(pipeline, error_set(&err, -ECANCELED, "interrupted"), &err);
}

static void *read_stage(void *argument)
{
	struct pipeline *pipeline = argument;

	reader_run(pipeline->reader, pipeline->to_read, pipeline->to_compute);
	queue_close(pipeline->to_compute);
	return NULL;
}

size_t label_arena_size(int threads)
{
	return MIN(MAX(threads * ARENA_PER_THREAD, SMALLEST_ARENA), LARGEST_ARENA);
}

static int allocate(struct pipeline *pipeline, struct error *err)
{
	const struct gpu *gpu = labeller_gpu(pipeline->labeller);
	struct reader_settings reading = {
		.source = pipeline->options->source,
		.arena_size =
			label_arena_size(pipeline->options->threads * (gpu ? GPU_ARENA_FACTOR : 1)),
		.file_size_limit = pipeline->options->file_size_limit,
		.stop = &pipeline->stopping,
	};

	/* The window bounds the other queues, and the arena bounds what has been read. */
	pipeline->reader = reader_create(&reading);
	pipeline->jobs = calloc(WINDOW_JOBS, sizeof(*pipeline->jobs));
	pipeline->free_jobs = queue_create(WINDOW_JOBS);
	pipeline->to_read = queue_create(WINDOW_JOBS);
	pipeline->to_compute = queue_create(WINDOW_JOBS);
	pipeline->finished = queue_create(WINDOW_JOBS);
	if (!pipeline->reader || !pipeline->jobs || !pipeline->free_jobs || !pipeline->to_read ||
	    !pipeline->to_compute || !pipeline->finished)
		return error_memory(err);
	for (size_t i = 0; i < WINDOW_JOBS; i++)
		queue_push(pipeline->free_jobs, &pipeline->jobs[i]);

	/*
	 * The disk and the GPU then reach the same pages by DMA. Without that, the driver copies.
	 */
	pipeline->pinned = gpu &&
		!gpu->operations->pin(gpu->device, arena_base(pipeline->reader->arena),
				      arena_size(pipeline->reader->arena), err);
	if (gpu && !pipeline->pinned)
		log_note("the arena is not registered with the GPU: %s", err->message);
	return 0;
}

static void release(struct pipeline *pipeline)
{
	if (pipeline->pinned) {
		const struct gpu *gpu = pipeline->labeller->loaded.device->gpu;

		gpu->operations->unpin(gpu->device, arena_base(pipeline->reader->arena));
	}
	queue_destroy(pipeline->finished);
	queue_destroy(pipeline->to_compute);
	queue_destroy(pipeline->to_read);
	queue_destroy(pipeline->free_jobs);
	free(pipeline->jobs);
	free(pipeline->scanned);
	reader_destroy(pipeline->reader);
	pthread_mutex_destroy(&pipeline->lock);
}

static int run_stages(struct pipeline *pipeline, struct catalog *catalog,
		      struct label_counts *counts, struct error *err)
{
	const struct gpu *gpu = labeller_gpu(pipeline->labeller);
	int workers =
		pipeline->options->threads + (gpu && gpu->facts.shrinks ? GPU_DECODER_WORKERS : 0);
	int ret = 0, thread_count = FIRST_WORKER + workers;
	struct thread *threads = calloc(thread_count, sizeof(*threads));

	if (!threads)
		return error_memory(err);
	/* Last stage first, so that no job exists until all that it needs is running. */
	pipeline->working = workers;
	for (int i = FIRST_WORKER; !ret && i < thread_count; i++)
		ret = thread_start(&threads[i], "worker", worker_run, pipeline, err);
	if (!ret && pipeline->options->estimate && !pipeline->options->whole_catalog)
		ret = thread_start(&threads[ESTIMATOR], "estimator", estimator_run, pipeline, err);
	if (!ret)
		ret = thread_start(&threads[READER], "reader", read_stage, pipeline, err);
	if (!ret)
		ret = thread_start(&threads[SCANNER], "scanner", scanner_run, pipeline, err);
	if (!ret)
		collector_run(pipeline, catalog, counts);

	pipeline->stopping = true;
	queue_close(pipeline->to_read);
	queue_close(pipeline->to_compute);
	for (int i = 0; i < thread_count; i++)
		thread_join(&threads[i]);
	free(threads);
	if (ret || !pipeline->status)
		return ret;
	*err = pipeline->error;
	return pipeline->status;
}

int label_run(struct catalog *catalog, struct labeller *labeller,
	      const struct label_options *options, struct label_counts *counts, struct error *err)
{
	struct pipeline pipeline = {
		.options = options,
		.labeller = labeller,
		.catalog_folder = catalog_folder(catalog),
		.gathering = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	int ret;

	*counts = (struct label_counts){ 0 };
	ret = design_find(catalog, &pipeline.readable, &labeller->backbone.copies.design, err);
	pipeline.kept = pipeline.readable;
	if (ret >= 0 && options->copying)
		ret = design_find_newest(catalog, &pipeline.kept, false, err);
	if (ret >= 0)
		ret = allocate(&pipeline, err);
	if (!ret)
		ret = run_stages(&pipeline, catalog, counts, err);
	counts->other_files = pipeline.other_files;
	counts->excluded = pipeline.excluded;
	for (size_t i = 0; !ret && i < pipeline.scanned_count; i++)
		ret = sweep_root(&pipeline, catalog, &pipeline.scanned[i], counts, err);
	if (!ret)
		ret = sweep_finish(&pipeline, catalog, err);
	release(&pipeline);
	return ret;
}
