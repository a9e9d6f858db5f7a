// SPDX-License-Identifier: MIT
/* The stage that does the work: each thread takes photos from their bytes to their labels. */
#include <search.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "catalog/crash_notes.h"
#include "image/fingerprint.h"
#include "kernels/cpu/vector.h"
#include "infer/serving_suffixes.h"
#include "ingest/pipeline_internal.h"

/* The longest that a photo waits for others to fill its batch. */
#define GATHER_SECONDS 0.01

static int compare_digests(const void *a, const void *b)
{
	return memcmp(&((const struct job *)a)->photo.content.digest,
		      &((const struct job *)b)->photo.content.digest, sizeof(struct digest));
}

/* Returns 1 if @job leads, and 0 if it is now a twin, and no longer the caller's. */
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
		job->next_twin = (*leader)->twins;
		(*leader)->twins = job;
	}
	ret = leader ? job->leads : error_memory(&worker->err);
	pthread_mutex_unlock(&pipeline->lock);
	return ret;
}

struct job *job_step_down(struct pipeline *pipeline, struct job *job)
{
	struct job *twins;

	pthread_mutex_lock(&pipeline->lock);
	if (job->leads)
		tdelete(job, &pipeline->leaders, compare_digests);
	twins = job->twins;
	job->leads = false;
	job->twins = NULL;
	pthread_mutex_unlock(&pipeline->lock);
	return twins;
}

/* The photo's own faults are remembered with its bytes; any other only with its path. */
void job_record_failure(struct worker *worker, struct job *job, int status)
{
	struct content *content = &job->photo.content;

	job->outcome = OUTCOME_FAILED;
	if (status == ERROR_TOO_MANY_PIXELS)
		content->error_pixel_limit = worker->pipeline->options->limits.pixel_limit;
	job->photo.error_may_pass = status != ERROR_TOO_MANY_PIXELS && status != ERROR_UNDECODABLE;
	if (job->photo.error_may_pass)
		text_copy(job->photo.error, worker->err.message);
	else
		text_copy(content->error, worker->err.message);
}

static int compute_elsewhere(struct worker *worker, struct job *job)
{
	const struct labeller *labeller = worker->pipeline->labeller;
	struct remote_encoder *remote_encoder = worker->pipeline->options->remote_encoder;
	size_t count = labeller->backbone.feature_count;
	float *features;
	int ret = remote_encoder->compute(remote_encoder, &job->photo.content.facts, job->features,
					  job->read.data, job->read.size, &worker->err);

	/* Another host's decoders and memory say nothing final about the photo. */
	if (ret && ret != -EREMOTEIO)
		job_record_failure(worker, job, -EAGAIN);
	if (ret)
		return ret == -EREMOTEIO ? ret : 0;

	features = malloc(count * sizeof(*features));
	if (!features)
		return error_memory(&worker->err);
	cpu_from_half(features, job->features, count);
	ret = loaded_model_classify(&labeller->loaded, job->prediction.labels, LABELS_KEPT,
				    features, &worker->err);
	free(features);
	if (ret >= 0)
		job->outcome = OUTCOME_COMPUTED;
	job->prediction.count = MAX(ret, 0);
	return MIN(ret, 0);
}

struct decoder *worker_decoder(struct worker *worker)
{
	struct decode_settings settings = pipeline_decode_settings(worker->pipeline);

	worker->decoder = worker->decoder ?: decoder_create(&settings);
	return worker->decoder;
}

struct decodable job_source(const struct pipeline *pipeline, const struct job *job)
{
	if (job->copy.size && pipeline->kept.id == pipeline->readable.id)
		return (struct decodable){ .bytes = bytes_slice(&job->copy), .is_copy = true };
	return (struct decodable){ .bytes = { .data = job->read.data, .size = job->read.size },
				   .is_copy = job->from_copy };
}

/* A job that has been computed elsewhere needs only its tuned suffixes. */
static int compute(struct worker *worker, struct job *job)
{
	struct pipeline *pipeline = worker->pipeline;
	struct content *content = &job->photo.content;
	int ret = 0;

	if (!worker->extractor)
		ret = extractor_create(&worker->extractor, pipeline->labeller,
				       &pipeline->options->limits, &worker->err);
	if (ret)
		return ret;

	crashes_suspect(&content->digest);
	ret = extractor_decode(worker->extractor, &content->facts, job_source(pipeline, job),
			       &worker->err);
	crashes_suspect(NULL);
	if (pipeline->reader && !job->suffixes)
		reader_release(pipeline->reader, &job->read);
	if (ret) {
		job_record_failure(worker, job, ret);
		return 0;
	}

	if (job->outcome == OUTCOME_COMPUTED)
		return extractor_tailor(worker->extractor, job->suffixes, &job->suffix_output,
					&worker->err);
	ret = extractor_compute(worker->extractor, job->features, &job->prediction, job->suffixes,
				&job->suffix_output, &worker->err);
	if (!ret)
		job->outcome = OUTCOME_COMPUTED;
	return ret;
}

/* A failure is the photo's own, and is recorded in its job. */
static void make_copy(struct worker *worker, struct job *job)
{
	struct content *content = &job->photo.content;
	struct decoder *decoder = worker_decoder(worker);
	int ret;

	crashes_suspect(&content->digest);
	ret = decoder ?
		decoder_make_copy(decoder, &job->copy, &content->facts,
				  &worker->pipeline->kept.design,
				  (struct slice){ .data = job->read.data, .size = job->read.size },
				  &worker->err) :
		error_memory(&worker->err);
	crashes_suspect(NULL);
	job->copy_is_new = !ret;
	if (ret)
		job_record_failure(worker, job, ret);
}

/* If the model needs a copy that is missing or damaged, that is made good on the way. */
static int supply_copy(struct worker *worker, struct job *job, int64_t content, int needs)
{
	const struct pipeline *pipeline = worker->pipeline;
	int found = !(needs & NEEDS_COPY);

	if (found && needs && !job->from_copy && pipeline->kept.id &&
	    pipeline->kept.id == pipeline->readable.id)
		found = copy_load(worker->catalog, &pipeline->kept, content, &job->copy,
				  &worker->err);
	if (!found)
		make_copy(worker, job);
	return MIN(found, 0);
}

/* The lead is taken first and given up after the commit, so no twin slips between the two. */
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
	if (!ret && !needs)
		job->outcome =
			OUTCOME_CANCELLED; /* only copies were wanted, and the design has gone */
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
	ret = supply_copy(worker, job, known.id, job->from_copy ? needs & ~NEEDS_COPY : needs);
	if (ret || job->outcome != OUTCOME_PENDING)
		return ret;
	job->features =
		malloc(worker->pipeline->labeller->backbone.feature_count * sizeof(*job->features));
	return job->features ? 0 : error_memory(&worker->err);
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
static bool screen(struct worker *worker, struct job *job)
{
	struct pipeline *pipeline = worker->pipeline;
	int ret = 0;

	if (pipeline->options->pace && !pipeline->stopping)
		pipeline->options->pace->wait(pipeline->options->pace, job->read.done);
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
	const struct labeller *labeller = pipeline->labeller;
	size_t most = labeller_on_gpu(labeller) ? gpu_engine_batch(labeller->loaded.gpu_engine) : 1;
	size_t share = arena_size(reader_arena(pipeline->reader)) / pipeline->options->threads;
	size_t count = 0, bytes = 0;
	struct read_request *request;
	double deadline;

	pthread_mutex_lock(&pipeline->gathering);
	request = queue_pop(pipeline->to_compute);
	deadline = clock_seconds() + GATHER_SECONDS;
	while (request) {
		jobs[count++] = container_of(request, struct job, read);
		bytes += request->done;
		request = count < most && bytes < share ?
			queue_pop_until(pipeline->to_compute, deadline) :
			NULL;
	}
	pthread_mutex_unlock(&pipeline->gathering);
	return count;
}

int worker_compute(struct worker *worker, struct job **jobs, size_t count)
{
	const struct pipeline *pipeline = worker->pipeline;
	bool delegates = pipeline->options->remote_encoder;
	int ret = 0;

	if (count && !delegates && labeller_on_gpu(pipeline->labeller))
		ret = offload_batch(worker, jobs, count);
	for (struct job **job = jobs; !ret && job < jobs + count; job++) {
		if (delegates && (*job)->outcome == OUTCOME_PENDING)
			ret = compute_elsewhere(worker, *job);
		if (!ret &&
		    ((*job)->outcome == OUTCOME_PENDING ||
		     ((*job)->outcome == OUTCOME_COMPUTED && (*job)->suffixes)))
			ret = compute(worker, *job);
		if (ret)
			(*job)->outcome = OUTCOME_PENDING;
	}
	return ret;
}

void worker_release(struct worker *worker)
{
	suffixes_return(worker->suffixes);
	decoder_destroy(worker->decoder);
	extractor_destroy(worker->extractor);
	catalog_close(worker->catalog);
}

static void process(struct worker *worker, struct job **jobs, size_t count)
{
	size_t wanted = 0;
	int ret;

	for (size_t i = 0; i < count; i++)
		if (screen(worker, jobs[i]))
			jobs[wanted++] = jobs[i];
	ret = wanted ? suffixes_follow(&worker->suffixes, worker->pipeline->labeller,
				       worker->catalog, &worker->err) :
		       0;
	for (size_t i = 0; i < wanted; i++)
		jobs[i]->suffixes = worker->suffixes;
	if (!ret)
		ret = worker_compute(worker, jobs, wanted);
	for (size_t i = 0; i < wanted; i++)
		finish(worker, jobs[i], jobs[i]->outcome == OUTCOME_PENDING ? ret : 0);
}

void *worker_run(void *argument)
{
	struct worker worker = { .pipeline = argument };
	struct job *jobs[GPU_BATCH_LIMIT];
	size_t count;

	while ((count = gather(worker.pipeline, jobs)))
		process(&worker, jobs, count);
	if (--worker.pipeline->working == 0)
		queue_close(worker.pipeline->finished);
	worker_release(&worker);
	return NULL;
}
