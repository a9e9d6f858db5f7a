// SPDX-License-Identifier: MIT
/* The stage that does the work: each thread takes a photo from its bytes to its labels. */
#include <search.h>
#include <stdlib.h>

#include "base/text.h"
#include "catalog/crashes.h"
#include "label/stages.h"

/* Its catalog and extractor are made when first needed. */
struct worker {
	struct pipeline *pipeline;
	struct catalog *catalog;
	struct extractor *extractor;
	struct error err;
};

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
static void record_failure(struct worker *worker, struct job *job, int status)
{
	struct content *content = &job->photo.content;

	job->outcome = OUTCOME_FAILED;
	if (status == ERROR_TOO_MANY_PIXELS)
		content->error_pixel_limit = worker->pipeline->options->limits.pixel_limit;
	if (status == ERROR_TOO_MANY_PIXELS || status == ERROR_UNDECODABLE)
		text_copy(content->error, worker->err.message);
	else
		text_copy(job->photo.error, worker->err.message);
}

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
	ret = extractor_decode(worker->extractor, &content->facts, job->read.data, job->read.size,
			       &worker->err);
	crashes_suspect(NULL);
	reader_release(pipeline->reader, &job->read);
	if (ret) {
		record_failure(worker, job, ret);
		return 0;
	}

	job->outcome = OUTCOME_COMPUTED;
	job->features = malloc(pipeline->labeller->backbone.feature_count * sizeof(*job->features));
	if (!job->features)
		return error_memory(&worker->err);
	return extractor_compute(worker->extractor, job->features, &job->prediction, &worker->err);
}

/* The lead is taken first and given up after the commit, so no twin slips between the two. */
static int reuse_or_compute(struct worker *worker, struct job *job)
{
	struct content known = { 0 };
	int ret = 0;

	if (!worker->catalog)
		ret = catalog_open(&worker->catalog, worker->pipeline->catalog_folder, CATALOG_PEEK,
				   &worker->err);
	if (!ret)
		ret = content_find(worker->catalog, &known, &job->photo.content.digest,
				   &worker->err);
	if (ret > 0)
		ret = content_is_settled(worker->pipeline, worker->catalog, &known, &worker->err);
	if (ret <= 0)
		return ret ?: compute(worker, job);

	/* Other workers read a leader's digest, so that alone must not be written. */
	job->outcome = OUTCOME_MATCHED;
	job->photo.content.facts = known.facts;
	job->photo.content.error_pixel_limit = known.error_pixel_limit;
	text_copy(job->photo.content.error, known.error);
	return 0;
}

static void record_read_failure(struct worker *worker, struct job *job)
{
	int status = job->read.status;

	reader_explain(worker->pipeline->reader, &job->read, &worker->err);
	text_copy(job->photo.error, worker->err.message);
	if (status == -ETXTBSY || status == -ENOENT || (job->was_labelled && status != -EFBIG))
		job->outcome = OUTCOME_UNREADABLE;
	else
		job->outcome = OUTCOME_FAILED;
}

static void process(struct worker *worker, struct job *job)
{
	struct pipeline *pipeline = worker->pipeline;
	int ret = 0;

	if (pipeline->options->pace && !pipeline->stopping)
		pipeline->options->pace(pipeline->options->context, job->read.done);
	job->photo.stamp = job->read.stamp;
	if (pipeline->stopping) {
		job->outcome = OUTCOME_CANCELLED;
	} else if (job->read.status) {
		record_read_failure(worker, job);
	} else if (digest_memory(&job->photo.content.digest, job->read.data, job->read.size)) {
		ret = error_memory(&worker->err);
	} else {
		ret = lead_or_follow(worker, job);
		if (!ret)
			return;
		if (ret > 0)
			ret = reuse_or_compute(worker, job);
	}
	if (ret) {
		pipeline_fail(pipeline, ret, &worker->err);
		job->outcome = OUTCOME_CANCELLED;
	}
	reader_release(pipeline->reader, &job->read);
	queue_push(pipeline->finished, job);
}

void *worker_run(void *argument)
{
	struct worker worker = { .pipeline = argument };
	struct read_request *request;

	while ((request = queue_pop(worker.pipeline->to_compute)))
		process(&worker, container_of(request, struct job, read));
	if (--worker.pipeline->working == 0)
		queue_close(worker.pipeline->finished);
	extractor_destroy(worker.extractor);
	catalog_close(worker.catalog);
	return NULL;
}
