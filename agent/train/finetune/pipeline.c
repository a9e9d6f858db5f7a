// SPDX-License-Identifier: MIT
/*
 * The placements in which the tuner feeds the first stage. Each stage has an escort, a thread on the tuner
 * that takes it through its schedule and passes its results on. Stores talk to nobody but the tuner.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/queue.h"
#include "base/thread.h"
#include "train/finetune/minibatch.h"
#include "train/finetune/activation_cache.h"

struct escort {
	struct flight *flight;
	const struct post *post;
	struct thread thread;
	struct queue *inputs, *gradients; /* of the flight's loads */
};

/* One step. */
struct flight {
	struct finetune_run *finetune_run;
	size_t indices[BATCH_LIMIT], count;
	size_t batch; /* with those that have no record */
	int micro_batches;
	struct bytes *loads; /* what each micro-batch takes to its next stage */
	double loss;
	struct escort escorts[STAGE_LIMIT];
	atomic_int status;
};

static int start(struct finetune_run *finetune_run)
{
	const struct layout *layout = finetune_run->layout;
	struct stage_settings settings = finetune_run_settings(finetune_run, STAGE_LEARNS);
	int ret = 0;

	for (int i = 0; !ret && i < layout->stage_count; i++) {
		settings.range.end = layout->stages[i].end;
		settings.slots = layout_slots(layout, finetune_run->recipe, i);
		ret = finetune_run_add_post(finetune_run, i ? layout->stages[i].shard : THE_SOLVER,
					    settings);
		settings.range.first = settings.range.end;
	}
	return ret;
}

static size_t count_of(const struct flight *flight, int micro_batch)
{
	size_t size = flight->finetune_run->layout->micro_batch;

	return MIN(size, flight->count - micro_batch * size);
}

static int await(struct queue *queue, struct error *err)
{
	return queue_pop(queue) ? 0 : error_set(err, -ECANCELED, "another stage has failed");
}

/* Send a micro-batch's load to the stage, and make the answer its load. */
static int deliver(struct escort *escort, int micro_batch, const char *kind, struct shape result,
		   struct error *err)
{
	struct flight *flight = escort->flight;
	struct bytes *load = &flight->loads[micro_batch];
	size_t count = count_of(flight, micro_batch);
	struct message answer = { 0 };
	int ret = load->failed ?
		error_memory(err) :
		finetune_run_ask(flight->finetune_run, escort->post->holder,
				 json_pack("{ss si sI}", "kind", kind, "slot",
					   micro_batch % escort->post->settings.slots, "count",
					   (json_int_t)count),
				 bytes_slice(load), count * shape_size(result) * sizeof(float),
				 &answer, err);

	if (stage_has_head(&escort->post->settings))
		flight->loss += json_number_value(json_object_get(answer.fields, "loss"));
	bytes_release(load);
	*load = answer.data;
	json_decref(answer.fields);
	return ret;
}

static int go_forward(struct escort *escort, int micro_batch, struct error *err)
{
	const struct stage_settings *settings = &escort->post->settings;
	struct flight *flight = escort->flight;
	struct finetune_run *finetune_run = flight->finetune_run;
	const size_t *indices = flight->indices + (size_t)micro_batch * settings->micro_batch;
	struct bytes *load = &flight->loads[micro_batch];
	size_t count = count_of(flight, micro_batch);
	int ret;

	if (settings->follows_another)
		ret = await(escort->inputs, err);
	else if (bytes_extend(load, count * finetune_run->own->input_size * sizeof(float)))
		ret = activation_cache_read(finetune_run->activation_cache, (float *)load->data,
					    indices, count, err);
	else
		ret = error_memory(err);
	if (!ret && stage_has_head(settings))
		minibatch_pack(load, &finetune_run->training_run->examples, indices, count,
			       flight->batch);
	if (!ret)
		ret = deliver(escort, micro_batch, "forward",
			      graph_output_shape(settings->graph, settings->range), err);
	if (!ret)
		queue_push(stage_has_head(settings) ? escort->gradients : escort[1].inputs, load);
	return ret;
}

static int go_backward(struct escort *escort, int micro_batch, struct error *err)
{
	const struct stage_settings *settings = &escort->post->settings;
	struct shape result = settings->follows_another ?
		graph_input_shape(settings->graph, settings->range) :
		(struct shape){ 0 };
	int ret = await(escort->gradients, err);

	if (!ret)
		ret = deliver(escort, micro_batch, "backward", result, err);
	if (!ret && settings->follows_another)
		queue_push(escort[-1].gradients, &escort->flight->loads[micro_batch]);
	return ret;
}

static void fail(struct flight *flight, int status, const struct error *err)
{
	int none = 0;

	if (!atomic_compare_exchange_strong(&flight->status, &none, status))
		return;
	*flight->finetune_run->err = *err;
	for (int i = 0; i < flight->finetune_run->post_count; i++) {
		queue_close(flight->escorts[i].inputs);
		queue_close(flight->escorts[i].gradients);
	}
}

/* Both schedules go forward whenever a slot is free. They differ in how many slots there are. */
static void *follow_schedule(void *argument)
{
	struct escort *escort = argument;
	struct flight *flight = escort->flight;
	int forwards = 0, backwards = 0, ret = 0;
	struct error err;

	while (!ret && backwards < flight->micro_batches) {
		if (forwards < MIN(flight->micro_batches, backwards + escort->post->settings.slots))
			ret = go_forward(escort, forwards++, &err);
		else
			ret = go_backward(escort, backwards++, &err);
	}
	if (!ret)
		ret = finetune_run_ask(flight->finetune_run, escort->post->holder,
				       json_pack("{ss sI}", "kind", "apply", "step",
						 (json_int_t)flight->finetune_run->step),
				       (struct slice){ 0 }, 0, NULL, &err);
	if (ret)
		fail(flight, ret, &err);
	return NULL;
}

static int fly(struct flight *flight)
{
	struct finetune_run *finetune_run = flight->finetune_run;
	struct escort *end = flight->escorts + finetune_run->post_count;
	bool ready = flight->loads;
	struct error err;

	for (struct escort *escort = flight->escorts; escort < end; escort++) {
		*escort = (struct escort){ .flight = flight,
					   .post = &finetune_run->posts[escort - flight->escorts],
					   .inputs = queue_create(flight->micro_batches + 1),
					   .gradients = queue_create(flight->micro_batches + 1) };
		ready &= escort->inputs && escort->gradients;
	}
	for (struct escort *escort = flight->escorts + 1; ready && escort < end; escort++) {
		int ret = thread_start(&escort->thread, "escort", follow_schedule, escort, &err);

		if (ret)
			fail(flight, ret, &err);
	}
	if (ready && flight->escorts < end)
		follow_schedule(flight->escorts);
	for (struct escort *escort = flight->escorts; escort < end; escort++)
		thread_join(&escort->thread);
	for (struct escort *escort = flight->escorts; escort < end; escort++) {
		queue_destroy(escort->inputs);
		queue_destroy(escort->gradients);
	}
	return ready ? flight->status : error_memory(finetune_run->err);
}

static int step(struct finetune_run *finetune_run, double *loss)
{
	struct flight flight = { .finetune_run = finetune_run };
	const size_t *indices;
	int ret = finetune_run->activation_cache ?
		0 :
		activation_cache_open(&finetune_run->activation_cache, finetune_run,
				      finetune_run->post_count == 1);

	flight.batch = batches_get(&finetune_run->batches, finetune_run->step, &indices);
	memcpy(flight.indices, indices, flight.batch * sizeof(*indices));
	if (!ret)
		ret = activation_cache_prepare(finetune_run->activation_cache, flight.indices,
					       flight.batch);
	if (ret < 0)
		return ret;
	flight.count = ret;
	flight.micro_batches = DIV_ROUND_UP(ret, finetune_run->layout->micro_batch);
	flight.loads = calloc(flight.micro_batches + 1, sizeof(*flight.loads));
	ret = fly(&flight);
	*loss += flight.loss;
	for (int i = 0; flight.loads && i < flight.micro_batches; i++)
		bytes_release(&flight.loads[i]);
	free(flight.loads);
	return ret;
}

const struct placement pipeline_placement = { .start = start, .step = step };
