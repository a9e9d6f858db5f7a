// SPDX-License-Identifier: MIT
#include "infer/inference_queue.h"

#include <semaphore.h>
#include <stdlib.h>

#include "base/thread.h"
#include "ingest/pipeline_internal.h"

struct clerk {
	struct thread thread;
	struct inference_queue *inference_queue;
	struct worker worker;
	struct job jobs[GPU_BATCH_LIMIT];
};

struct inference_queue {
	struct label_options options;
	struct pipeline pipeline; /* no more of one than workers need */
	struct queue *tickets;
	struct clerk clerks[];
};

static size_t batch_size(const struct labeller *labeller)
{
	return labeller_on_gpu(labeller) ? gpu_engine_batch(labeller->loaded.gpu_engine) : 1;
}

static void hand_back(struct inference_request *inference_request, const struct job *job,
		      int status, const struct error *err)
{
	const char *problem = photo_problem(&job->photo);

	inference_request->facts = job->photo.content.facts;
	inference_request->prediction = job->prediction;
	inference_request->suffix_output = job->suffix_output;
	inference_request->status = 0;
	if (problem)
		inference_request->status =
			error_set(&inference_request->err, ERROR_UNDECODABLE, "%s", problem);
	else if (status)
		inference_request->status =
			error_set(&inference_request->err, status, "%s", err->message);
	inference_request->done(inference_request);
}

/* A batch is whatever has piled up, so a lone photo waits for nothing. */
static void *run_clerk(void *argument)
{
	struct clerk *clerk = argument;
	struct inference_queue *inference_queue = clerk->inference_queue;
	struct inference_request *tickets[GPU_BATCH_LIMIT];
	struct job *jobs[GPU_BATCH_LIMIT];

	while ((tickets[0] = queue_pop(inference_queue->tickets))) {
		size_t count = 1;
		int ret;

		while (count < batch_size(inference_queue->pipeline.labeller) &&
		       (tickets[count] = queue_pop_until(inference_queue->tickets, 0)))
			count++;
		for (size_t i = 0; i < count; i++) {
			jobs[i] = &clerk->jobs[i];
			*jobs[i] =
				(struct job){ .read = { .data = (uint8_t *)tickets[i]->photo.data,
							.size = tickets[i]->photo.size },
					      .outcome = OUTCOME_PENDING,
					      .features = tickets[i]->features,
					      .suffixes = tickets[i]->suffixes };
		}
		ret = worker_compute(&clerk->worker, jobs, count);
		for (size_t i = 0; i < count; i++)
			hand_back(tickets[i], jobs[i], ret, &clerk->worker.err);
	}
	worker_release(&clerk->worker);
	return NULL;
}

int inference_queue_open(struct inference_queue **result, struct loaded_model *loaded,
			 const struct decode_settings *limits, int threads, struct error *err)
{
	struct labeller *labeller = container_of(loaded, struct labeller, loaded);
	struct inference_queue *inference_queue =
		calloc(1, sizeof(*inference_queue) + threads * sizeof(*inference_queue->clerks));
	int ret;

	*result = NULL;
	if (!inference_queue)
		return error_memory(err);
	inference_queue->options = (struct label_options){ .threads = threads, .limits = *limits };
	inference_queue->pipeline =
		(struct pipeline){ .options = &inference_queue->options, .labeller = labeller };
	inference_queue->tickets = queue_create(2 * batch_size(labeller) * threads);
	ret = inference_queue->tickets ? 0 : error_memory(err);
	for (struct clerk *clerk = inference_queue->clerks;
	     !ret && clerk < inference_queue->clerks + threads; clerk++) {
		clerk->inference_queue = inference_queue;
		clerk->worker.pipeline = &inference_queue->pipeline;
		ret = thread_start(&clerk->thread, "clerk", run_clerk, clerk, err);
	}
	if (ret)
		inference_queue_close(inference_queue);
	else
		*result = inference_queue;
	return ret;
}

void inference_queue_close(struct inference_queue *inference_queue)
{
	if (inference_queue && inference_queue->tickets) {
		queue_close(inference_queue->tickets);
		for (int i = 0; i < inference_queue->options.threads; i++)
			thread_join(&inference_queue->clerks[i].thread);
		queue_destroy(inference_queue->tickets);
	}
	free(inference_queue);
}

void inference_queue_submit(struct inference_queue *inference_queue,
			    struct inference_request *inference_request)
{
	queue_push(inference_queue->tickets, inference_request);
}

struct awaited_inference_request {
	struct inference_request inference_request;
	sem_t ready;
};

static void wake_caller(struct inference_request *inference_request)
{
	sem_post(&container_of(inference_request, struct awaited_inference_request,
			       inference_request)
			  ->ready);
}

int inference_queue_label(struct inference_queue *inference_queue,
			  struct inference_request *inference_request)
{
	struct awaited_inference_request awaited = { .inference_request = *inference_request };

	awaited.inference_request.done = wake_caller;
	sem_init(&awaited.ready, 0, 0);
	inference_queue_submit(inference_queue, &awaited.inference_request);
	while (sem_wait(&awaited.ready))
		;
	sem_destroy(&awaited.ready);
	*inference_request = awaited.inference_request;
	return inference_request->status;
}
