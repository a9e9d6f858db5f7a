// SPDX-License-Identifier: MIT
/*
 * The placement in which the solver feeds the first stage. Each stage has a driver, a thread on the
 * solver that takes it through its schedule and passes its results on. Shards talk only to the
 * solver.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/queue.h"
#include "base/thread.h"
#include "train/finetune/activation_cache.h"

struct driver {
	struct pipeline_step *step;
	const struct placed_stage *stage;
	struct thread thread;
	struct queue *inputs, *gradients; /* each item says that the next micro-batch is ready */
};

struct pipeline_step {
	struct finetune_run *run;
	size_t indices[BATCH_LIMIT]; /* of the examples that have a record */
	struct minibatch minibatch; /* the same */
	int micro_batches;
	struct stage_output *values; /* what each micro-batch takes to its next stage */
	double loss;
	struct driver drivers[STAGE_LIMIT];
	atomic_int status;
	struct error *err; /* for the driver that sets @status */
};

static int start(struct finetune_run *run, struct error *err)
{
	struct stage_settings settings = finetune_run_settings(run, STAGE_TRAINER);
	const struct layout *layout = &run->options->layout;

	for (int i = 0; i < layout->stage_count; i++) {
		int ret;

		settings.range.end = layout->stages[i].end;
		settings.slots = layout_slots(layout, &run->options->recipe, i);
		ret = finetune_run_add_stage(run, i ? layout->stages[i].shard : THE_SOLVER,
					     settings, err);
		if (ret)
			return ret;
		settings.range.first = settings.range.end;
	}
	return 0;
}

static struct minibatch micro_batch_at(const struct pipeline_step *step, int index)
{
	size_t size = step->run->options->layout.micro_batch, first = index * size;

	return (struct minibatch){ .items = step->minibatch.items + first,
				   .count = MIN(size, step->minibatch.count - first) };
}

static int await(struct queue *queue, struct error *err)
{
	return queue_pop(queue) ? 0 : error_set(err, -ECANCELED, "another stage has failed");
}

/* Send a micro-batch's values to the stage, and replace them by its answer, of @size an example. */
static int exchange(const struct driver *driver, int index, const struct shard_op *op, size_t size,
		    struct error *err)
{
	const struct stage_settings *settings = &driver->stage->settings;
	struct minibatch micro_batch = micro_batch_at(driver->step, index);
	struct stage_output *held = &driver->step->values[index];
	struct stage_output reply = { .count = micro_batch.count * size };
	struct stage_pass pass = { .slot = index % settings->slots,
				   .values = held->values,
				   .count = held->count };
	bool scores = op == &stage_forward_op && stage_has_head(settings);
	int ret;

	reply.values = malloc(reply.count * sizeof(float) + 1);
	if (!reply.values)
		return error_memory(err);
	if (scores)
		pass.minibatch = micro_batch;
	ret = finetune_run_call(driver->step->run, driver->stage->holder, op, &pass, &reply, err);
	if (scores)
		driver->step->loss += reply.loss;
	free(held->values);
	*held = reply;
	return ret;
}

static int go_forward(struct driver *driver, int index, struct error *err)
{
	const struct stage_settings *settings = &driver->stage->settings;
	size_t size = shape_size(graph_output_shape(settings->graph, settings->range));
	struct pipeline_step *step = driver->step;
	struct stage_output *held = &step->values[index];
	int ret;

	if (settings->follows_another) {
		ret = await(driver->inputs, err);
	} else {
		size_t count = micro_batch_at(step, index).count;

		held->count = count * step->run->solver.stage->input_size;
		held->values = malloc(held->count * sizeof(float));
		if (!held->values)
			return error_memory(err);
		ret = activation_cache_read(step->run->activation_cache, held->values,
					    step->indices + (size_t)index * settings->micro_batch,
					    count, err);
	}
	if (ret)
		return ret;
	ret = exchange(driver, index, &stage_forward_op, size, err);
	if (!ret)
		queue_push(stage_has_head(settings) ? driver->gradients : driver[1].inputs, held);
	return ret;
}

static int go_backward(struct driver *driver, int index, struct error *err)
{
	const struct stage_settings *settings = &driver->stage->settings;
	size_t size = shape_size(graph_input_shape(settings->graph, settings->range));
	int ret = await(driver->gradients, err);

	if (ret)
		return ret;
	ret = exchange(driver, index, &stage_backward_op, settings->follows_another ? size : 0,
		       err);
	if (!ret && settings->follows_another)
		queue_push(driver[-1].gradients, &driver->step->values[index]);
	return ret;
}

/* The first failure counts, and wakes every driver. */
static void fail(struct pipeline_step *step, int status, const struct error *err)
{
	int none = 0;

	if (!atomic_compare_exchange_strong(&step->status, &none, status))
		return;
	*step->err = *err;
	for (int i = 0; i < step->run->stage_count; i++) {
		queue_close(step->drivers[i].inputs);
		queue_close(step->drivers[i].gradients);
	}
}

/* Both schedules go forward whenever a slot is free. They differ in how many slots there are. */
static void *drive(void *argument)
{
	struct driver *driver = argument;
	struct pipeline_step *step = driver->step;
	struct stage_step apply = { .step = step->run->step };
	int forwards = 0, backwards = 0, ret = 0;
	struct error err;

	while (!ret && backwards < step->micro_batches) {
		if (forwards < MIN(step->micro_batches, backwards + driver->stage->settings.slots))
			ret = go_forward(driver, forwards++, &err);
		else
			ret = go_backward(driver, backwards++, &err);
	}
	if (!ret)
		ret = finetune_run_call(step->run, driver->stage->holder, &stage_apply_op, &apply,
					NULL, &err);
	if (ret)
		fail(step, ret, &err);
	return NULL;
}

/* The calling thread drives the first stage. */
static int run_drivers(struct pipeline_step *step)
{
	int count = step->run->stage_count;
	bool ready = step->values;
	struct error err;

	for (int i = 0; i < count; i++) {
		step->drivers[i] = (struct driver){
			.step = step,
			.stage = &step->run->stages[i],
			.inputs = queue_create(step->micro_batches + 1),
			.gradients = queue_create(step->micro_batches + 1),
		};
		ready &= step->drivers[i].inputs && step->drivers[i].gradients;
	}
	for (int i = 1; ready && i < count; i++) {
		int ret = thread_start(&step->drivers[i].thread, "stage", drive, &step->drivers[i],
				       &err);

		if (ret)
			fail(step, ret, &err);
	}
	if (ready && count > 0)
		drive(step->drivers);
	for (int i = 0; i < count; i++)
		thread_join(&step->drivers[i].thread);
	for (int i = 0; i < count; i++) {
		queue_destroy(step->drivers[i].inputs);
		queue_destroy(step->drivers[i].gradients);
	}
	return ready ? step->status : error_memory(step->err);
}

static int take_step(struct finetune_run *run, const size_t *indices, size_t count, double *loss,
		     struct error *err)
{
	struct pipeline_step step = { .run = run, .err = err };
	int ret = 0;

	/* Not in start(), since it may take over the session, which the weights had yet to use. */
	if (!run->activation_cache)
		ret = activation_cache_open(run, err);
	if (ret)
		return ret;
	memcpy(step.indices, indices, count * sizeof(*indices));
	ret = activation_cache_prepare(run->activation_cache, step.indices, count, err);
	if (ret < 0)
		return ret;
	step.minibatch = batches_describe(&run->batches, step.indices, ret, count);
	step.micro_batches = DIV_ROUND_UP(ret, run->options->layout.micro_batch);
	step.values = calloc(step.micro_batches + 1, sizeof(*step.values));
	ret = run_drivers(&step);
	*loss += step.loss;
	for (int i = 0; step.values && i < step.micro_batches; i++)
		free(step.values[i].values);
	free(step.values);
	return ret;
}

const struct placement pipeline_placement = { .start = start, .step = take_step };
