// SPDX-License-Identifier: MIT
#include "label/desk.h"

#include <semaphore.h>
#include <stdlib.h>

#include "base/thread.h"
#include "label/stages.h"

struct clerk {
	struct thread thread;
	struct desk *desk;
	struct worker worker;
	struct job jobs[GPU_BATCH_LIMIT];
};

struct desk {
	struct label_options options;
	struct pipeline pipeline; /* no more of one than workers need */
	struct queue *tickets;
	struct clerk clerks[];
};

static size_t batch_size(const struct labeller *labeller)
{
	return labeller_on_gpu(labeller) ? gpu_engine_batch(labeller->gpu_engine) : 1;
}

static void hand_back(struct ticket *ticket, const struct job *job, int status,
		      const struct error *err)
{
	const char *problem = photo_problem(&job->photo);

	ticket->facts = job->photo.content.facts;
	ticket->prediction = job->prediction;
	ticket->tailored = job->tailored;
	ticket->status = 0;
	if (problem)
		ticket->status = error_set(&ticket->err, ERROR_UNDECODABLE, "%s", problem);
	else if (status)
		ticket->status = error_set(&ticket->err, status, "%s", err->message);
	ticket->done(ticket);
}

/* A batch is whatever has piled up, so a lone photo waits for nothing. */
static void *run_clerk(void *argument)
{
	struct clerk *clerk = argument;
	struct desk *desk = clerk->desk;
	struct ticket *tickets[GPU_BATCH_LIMIT];
	struct job *jobs[GPU_BATCH_LIMIT];

	while ((tickets[0] = queue_pop(desk->tickets))) {
		size_t count = 1;
		int ret;

		while (count < batch_size(desk->pipeline.labeller) &&
		       (tickets[count] = queue_pop_until(desk->tickets, 0)))
			count++;
		for (size_t i = 0; i < count; i++) {
			jobs[i] = &clerk->jobs[i];
			*jobs[i] =
				(struct job){ .read = { .data = (uint8_t *)tickets[i]->photo.data,
							.size = tickets[i]->photo.size },
					      .outcome = OUTCOME_PENDING,
					      .features = tickets[i]->features,
					      .tails = tickets[i]->tails };
		}
		ret = worker_compute(&clerk->worker, jobs, count);
		for (size_t i = 0; i < count; i++)
			hand_back(tickets[i], jobs[i], ret, &clerk->worker.err);
	}
	worker_release(&clerk->worker);
	return NULL;
}

int desk_open(struct desk **result, struct labeller *labeller, const struct decode_settings *limits,
	      int threads, struct error *err)
{
	struct desk *desk = calloc(1, sizeof(*desk) + threads * sizeof(*desk->clerks));
	int ret;

	*result = NULL;
	if (!desk)
		return error_memory(err);
	desk->options = (struct label_options){ .threads = threads, .limits = *limits };
	desk->pipeline = (struct pipeline){ .options = &desk->options, .labeller = labeller };
	desk->tickets = queue_create(2 * batch_size(labeller) * threads);
	ret = desk->tickets ? 0 : error_memory(err);
	for (struct clerk *clerk = desk->clerks; !ret && clerk < desk->clerks + threads; clerk++) {
		clerk->desk = desk;
		clerk->worker.pipeline = &desk->pipeline;
		ret = thread_start(&clerk->thread, "clerk", run_clerk, clerk, err);
	}
	if (ret)
		desk_close(desk);
	else
		*result = desk;
	return ret;
}

void desk_close(struct desk *desk)
{
	if (desk && desk->tickets) {
		queue_close(desk->tickets);
		for (int i = 0; i < desk->options.threads; i++)
			thread_join(&desk->clerks[i].thread);
		queue_destroy(desk->tickets);
	}
	free(desk);
}

void desk_submit(struct desk *desk, struct ticket *ticket)
{
	queue_push(desk->tickets, ticket);
}

struct awaited_ticket {
	struct ticket ticket;
	sem_t ready;
};

static void wake_caller(struct ticket *ticket)
{
	sem_post(&container_of(ticket, struct awaited_ticket, ticket)->ready);
}

int desk_label(struct desk *desk, struct ticket *ticket)
{
	struct awaited_ticket awaited = { *ticket };

	awaited.ticket.done = wake_caller;
	sem_init(&awaited.ready, 0, 0);
	desk_submit(desk, &awaited.ticket);
	while (sem_wait(&awaited.ready))
		;
	sem_destroy(&awaited.ready);
	*ticket = awaited.ticket;
	return ticket->status;
}
