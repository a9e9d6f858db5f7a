// SPDX-License-Identifier: MIT
#include "infer/inference_queue.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/queue.h"
#include "base/thread.h"

struct inference_queue {
	struct loaded_model *loaded;
	struct decode_settings limits;
	struct queue *requests;
	int thread_count;
	struct thread threads[];
};

/* A batch is whatever has piled up, so a lone photo waits for nothing. */
static void *serve_requests(void *argument)
{
	struct inference_queue *queue = argument;
	struct extractor extractor =
		extractor_make(queue->loaded, &queue->limits, queue->thread_count);
	struct inference_request *batch[GPU_BATCH_LIMIT];
	struct error err;

	while ((batch[0] = queue_pop(queue->requests))) {
		size_t count = 1;
		int ret;

		while (count < loaded_model_batch(queue->loaded) &&
		       (batch[count] = queue_pop_until(queue->requests, 0)))
			count++;
		ret = extractor_run(&extractor, batch, count, &err);
		for (size_t i = 0; i < count; i++) {
			if (batch[i]->status)
				batch[i]->status = ERROR_UNDECODABLE;
			else if (ret)
				batch[i]->status =
					error_set(&batch[i]->err, ret, "%s", err.message);
			batch[i]->done(batch[i]);
		}
	}
	extractor_release(&extractor);
	return NULL;
}

int inference_queue_open(struct inference_queue **result, struct loaded_model *loaded,
			 const struct decode_settings *limits, int threads, struct error *err)
{
	struct inference_queue *queue =
		calloc(1, sizeof(*queue) + threads * sizeof(*queue->threads));
	int ret;

	*result = NULL;
	if (!queue)
		return error_memory(err);
	queue->loaded = loaded;
	queue->limits = *limits;
	queue->thread_count = threads;
	queue->requests = queue_create(2 * loaded_model_batch(loaded) * threads);
	ret = queue->requests ? 0 : error_memory(err);
	for (int i = 0; !ret && i < threads; i++)
		ret = thread_start(&queue->threads[i], "inference", serve_requests, queue, err);
	if (ret)
		inference_queue_close(queue);
	else
		*result = queue;
	return ret;
}

void inference_queue_close(struct inference_queue *queue)
{
	if (queue && queue->requests) {
		queue_close(queue->requests);
		for (int i = 0; i < queue->thread_count; i++)
			thread_join(&queue->threads[i]);
		queue_destroy(queue->requests);
	}
	free(queue);
}

void inference_queue_submit(struct inference_queue *queue, struct inference_request *request)
{
	queue_push(queue->requests, request);
}

struct awaited_request {
	struct inference_request request;
	sem_t ready;
};

static void wake_caller(struct inference_request *request)
{
	sem_post(&container_of(request, struct awaited_request, request)->ready);
}

int inference_queue_label(struct inference_queue *queue, struct inference_request *request)
{
	struct awaited_request awaited = { .request = *request };

	awaited.request.done = wake_caller;
	sem_init(&awaited.ready, 0, 0);
	inference_queue_submit(queue, &awaited.request);
	TEMP_FAILURE_RETRY(sem_wait(&awaited.ready));
	sem_destroy(&awaited.ready);
	*request = awaited.request;
	return request->status;
}
