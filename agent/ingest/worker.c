// SPDX-License-Identifier: MIT
/* The stage that does the work: each thread takes photos from their bytes to their labels. */
#include <search.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "catalog/crash_notes.h"
#include "image/hash_without_metadata.h"
#include "ingest/pipeline_internal.h"
#include "ingest/trained_heads.h"

/* The longest that a photo waits for others to fill its batch. */
#define GATHER_SECONDS 0.01

/* One of the threads that compute. */
struct worker {
	struct pipeline *pipeline;
	struct catalog *catalog; /* opened when first needed */
	struct extractor extractor;
	struct serving_suffixes *suffixes;
	struct error err;
};

static int compare_digests(const void *a, const void *b)
{
	return memcmp(&((const struct job *)a)->photo.content.digest,
		      &((const struct job *)b)->photo.content.digest, sizeof(struct digest));
}

/* Returns 1 if @job leads, and 0 if it is now a duplicate, and no longer the caller's. */
static int lead_or_follow(struct worker *worker, struct job *job)
{
	struct pipeline *pipeline = worker->pipeline;
	struct job **leader;
	int ret;

	pthread_mutex_lock(&pipeline->lock);
	leader = tsearch(job, &pipeline->leaders, compare_digests);
	job->leads = leader && *leader == job;
	if (leader && !job->leads) {
		reader_release(pipeline->reader, &job->read);
		job->next_duplicate = (*leader)->duplicates;
		(*leader)->duplicates = job;
	}
	ret = leader ? job->leads : error_memory(&worker->err);
	pthread_mutex_unlock(&pipeline->lock);
	return ret;
}

struct job *job_take_duplicates(struct pipeline *pipeline, struct job *job)
{
	struct job *duplicates;

	pthread_mutex_lock(&pipeline->lock);
	if (job->leads)
		tdelete(job, &pipeline->leaders, compare_digests);
	duplicates = job->duplicates;
	job->leads = false;
	job->duplicates = NULL;
	pthread_mutex_unlock(&pipeline->lock);
	return duplicates;
}

/* If decoding crashes the program, the photo is remembered, and not tried again. */
static void note_suspect(const struct inference_request *request)
{
	crashes_suspect(
		request ? &container_of(request, struct job, inference)->photo.content.digest :
			  NULL);
}

static void release_photo(struct extractor *extractor, struct inference_request *request)
{
	reader_release(container_of(extractor, struct worker, extractor)->pipeline->reader,
		       &container_of(request, struct job, inference)->read);
}

/* The photo's own faults are remembered with its bytes; any other only with its path. */
static void take_result(const struct pipeline *pipeline, struct job *job)
{
	const struct inference_request *request = &job->inference;
	struct content *content = &job->photo.content;

	content->facts = request->facts;
	if (request->computed)
		job->outcome = OUTCOME_COMPUTED;
	if (!request->status)
		return;
	job->outcome = OUTCOME_FAILED;
	if (request->status == ERROR_TOO_MANY_PIXELS)
		content->error_pixel_limit = pipeline->options->limits.pixel_limit;
	job->photo.error_may_pass =
		request->status != ERROR_TOO_MANY_PIXELS && request->status != ERROR_UNDECODABLE;
	if (job->photo.error_may_pass)
		text_copy(job->photo.error, request->err.message);
	else
		text_copy(content->error, request->err.message);
}

static int compute_remotely(struct worker *worker, struct job *job)
{
	struct remote_encoder *remote = worker->pipeline->options->remote_encoder;
	struct inference_request *request = &job->inference;
	struct slice photo = { .data = job->read.data, .size = job->read.size };
	int ret = remote->compute(remote, request, photo, &request->err);

	if (ret == -EREMOTEIO)
		return error_set(&worker->err, ret, "%s", request->err.message);
	/* Another host's decoders and memory say nothing final about the photo. */
	if (ret) {
		request->status = -EAGAIN;
		return 0;
	}
	ret = predict_labels(&request->prediction, &worker->extractor.loaded->head, LABELS_KEPT,
			     request->features, request_regions(request), &worker->err);
	request->computed = !ret;
	return ret;
}

/*
 * Choose the bytes that the model is given: the photo's, or its copy's. If a copy is needed, and is
 * missing or damaged, it is made.
 */
static int choose_input(struct worker *worker, struct job *job, int64_t content, int needs)
{
	const struct pipeline *pipeline = worker->pipeline;
	struct inference_request *request = &job->inference;
	bool reads_kept = pipeline->kept.id && pipeline->kept.id == pipeline->readable.id;
	int found = job->from_copy || !(needs & NEEDS_COPY);

	request->photo = (struct slice){ .data = job->read.data, .size = job->read.size };
	request->facts = job->photo.content.facts;
	if (found && needs && !job->from_copy && reads_kept)
		found = copy_load(worker->catalog, &pipeline->kept, content, &job->copy,
				  &worker->err);
	if (!found) {
		extractor_make_copy(&worker->extractor, &job->copy, request,
				    &pipeline->kept.design);
		job->copy_is_new = !request->status;
		take_result(pipeline, job);
	}
	if (job->copy.size && reads_kept)
		request->photo = bytes_slice(&job->copy);
	request->is_copy = job->from_copy || request->photo.data != job->read.data;
	request->pinned = arena_holds(pipeline->reader->arena, request->photo.data);
	return MIN(found, 0);
}

/* The lead is taken first and given up after the commit, so no duplicate slips between the two. */
static int look_up(struct worker *worker, struct job *job)
{
	struct content known = { 0 };
	int needs, ret = 0;

	if (!worker->catalog)
		ret = catalog_open(&worker->catalog, worker->pipeline->catalog_folder, CATALOG_PEEK,
				   &worker->err);
	if (!ret)
		ret = content_find(worker->catalog, &known, &job->photo.content.digest,
				   &worker->err);
	if (ret < 0)
		return ret;
	needs = job->wants;
	if (ret)
		needs = content_needs(worker->pipeline, worker->catalog, &known, job->wants,
				      &worker->err);
	if (needs < 0)
		return needs;

	/* Other workers read a leader's digest, so that alone must not be written. */
	job->outcome = needs & NEEDS_FEATURES ? OUTCOME_PENDING : OUTCOME_MATCHED;
	if (!ret && !needs) /* only copies were wanted, and the design has gone */
		job->outcome = OUTCOME_CANCELLED;
	if (ret)
		job->photo.content.facts = known.facts;
	if (!known.fingerprint && !job->from_copy)
		job->photo.content.fingerprint = image_fingerprint(
			(struct slice){ .data = job->read.data, .size = job->read.size });
	else
		job->photo.content.fingerprint = known.fingerprint;
	if (!needs) {
		job->photo.content.error_pixel_limit = known.error_pixel_limit;
		text_copy(job->photo.content.error, known.error);
	}
	ret = choose_input(worker, job, known.id, needs);
	if (ret || job->outcome != OUTCOME_PENDING)
		return ret;
	return request_make_room(&job->inference, &worker->pipeline->labeller->loaded,
				 &worker->err);
}

static void record_read_failure(struct worker *worker, struct job *job)
{
	int status = job->read.status;

	reader_explain(worker->pipeline->reader, &job->read, &worker->err);
	text_copy(job->photo.error, worker->err.message);
	job->photo.error_may_pass = status == -ENOMEM;
	if (status == -ETXTBSY || status == -ENOENT || (job->was_labelled && status != -EFBIG))
		job->outcome = OUTCOME_UNREADABLE;
	else
		job->outcome = OUTCOME_FAILED;
}

static void finish(struct worker *worker, struct job *job, int status)
{
	struct pipeline *pipeline = worker->pipeline;

	if (status) {
		pipeline_fail(pipeline, status, &worker->err);
		job->outcome = OUTCOME_CANCELLED;
	}
	if (*job->photo.content.error)
		job->photo.content.error_codecs = pipeline_codecs(pipeline);
	reader_release(pipeline->reader, &job->read);
	queue_push(pipeline->finished, job);
}

/* Returns whether the job has to be computed. If not, it has been passed on. */
static bool needs_computing(struct worker *worker, struct job *job)
{
	struct run_observer *observer = worker->pipeline->options->observer;
	struct pipeline *pipeline = worker->pipeline;
	int ret = 0;

	if (observer->throttle && !pipeline->stopping) {
		observer->throttle(observer, job->read.done);
		/* A stop ends the wait, and must not lift the limit for the jobs that follow. */
		pipeline_check_stop(pipeline);
	}
	job->photo.stamp = job->read.stamp;
	if (pipeline->stopping) {
		job->outcome = OUTCOME_CANCELLED;
	} else if (job->read.status) {
		record_read_failure(worker, job);
	} else if (!job->from_copy &&
		   digest_memory(&job->photo.content.digest, job->read.data, job->read.size)) {
		ret = error_memory(&worker->err);
	} else {
		ret = lead_or_follow(worker, job);
		if (!ret)
			return false;
		if (ret > 0)
			ret = look_up(worker, job);
		if (!ret && job->outcome == OUTCOME_PENDING)
			return true;
	}
	finish(worker, job, ret);
	return false;
}

/*
 * One worker gathers at a time, so that batches are full. None takes over its share of the arena.
 */
static size_t gather(struct pipeline *pipeline, struct job **jobs)
{
	size_t most = loaded_model_batch(&pipeline->labeller->loaded);
	size_t share = arena_size(pipeline->reader->arena) / pipeline->options->threads;
	size_t count = 0, bytes = 0;
	struct read_request *request;
	double deadline;

	pthread_mutex_lock(&pipeline->gathering);
	request = queue_pop(pipeline->to_compute);
	deadline = clock_seconds() + GATHER_SECONDS;
	while (request) {
		jobs[count++] = container_of(request, struct job, read);
		bytes += request->done;
		if (count == most || bytes >= share)
			break;
		request = queue_pop_until(pipeline->to_compute, deadline);
	}
	pthread_mutex_unlock(&pipeline->gathering);
	return count;
}

static void process(struct worker *worker, struct job **jobs, size_t count)
{
	struct inference_request *requests[GPU_BATCH_LIMIT];
	struct pipeline *pipeline = worker->pipeline;
	size_t wanted = 0;
	int ret;

	for (size_t i = 0; i < count; i++)
		if (needs_computing(worker, jobs[i]))
			jobs[wanted++] = jobs[i];
	if (!wanted)
		return;
	ret = suffixes_follow(&worker->suffixes, pipeline->labeller, worker->catalog, &worker->err);
	for (size_t i = 0; !ret && i < wanted; i++) {
		requests[i] = &jobs[i]->inference;
		requests[i]->suffixes = worker->suffixes;
		if (pipeline->options->remote_encoder)
			ret = compute_remotely(worker, jobs[i]);
	}
	if (!ret)
		ret = extractor_run(&worker->extractor, requests, wanted, &worker->err);
	for (size_t i = 0; i < wanted; i++) {
		take_result(pipeline, jobs[i]);
		finish(worker, jobs[i], jobs[i]->outcome == OUTCOME_PENDING ? ret : 0);
	}
}

void *worker_run(void *argument)
{
	struct pipeline *pipeline = argument;
	struct worker worker = {
		.pipeline = pipeline,
		.extractor = extractor_make(&pipeline->labeller->loaded, &pipeline->options->limits,
					    pipeline->options->threads),
	};
	struct job *jobs[GPU_BATCH_LIMIT];
	size_t count;

	worker.extractor.decoding = note_suspect;
	worker.extractor.release_photo = release_photo;
	while ((count = gather(pipeline, jobs)))
		process(&worker, jobs, count);
	if (--pipeline->working == 0)
		queue_close(pipeline->finished);
	suffixes_return(worker.suffixes);
	extractor_release(&worker.extractor);
	catalog_close(worker.catalog);
	return NULL;
}
