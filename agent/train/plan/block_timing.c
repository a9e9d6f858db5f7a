// SPDX-License-Identifier: MIT
/* How long each block takes to train on this host, found by trying it. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "train/algebra/axes.h"
#include "train/plan/cost.h"

/* In the forward pass that is timed: enough to tell an example's cost from a pass's. */
#define TIMED_OPERATIONS 8e9
#define MOST_TIMED 16

struct timer {
	struct stage *stage;
	float *in, *out, *in_gradient;
	double lap;
};

static double take_lap(struct timer *timer)
{
	double start = timer->lap;

	timer->lap = clock_seconds();
	return timer->lap - start;
}

static int time_pass(struct timer *timer, int count, double *seconds, struct error *err)
{
	int ret = stage_forward(timer->stage, 0, timer->out, timer->in, count, err);

	if (!ret)
		ret = stage_backward(timer->stage, 0, timer->in_gradient, timer->out, err);
	*seconds = take_lap(timer);
	return ret;
}

static int time_step(struct timer *timer, struct block_cost *cost, struct error *err)
{
	struct bytes message = { 0 };
	int ret = stage_send_gradients(timer->stage, &message, err);

	cost->send = take_lap(timer);
	cost->message_bytes = (double)message.size;
	if (!ret)
		ret = stage_add_gradients(timer->stage, bytes_slice(&message), err);
	cost->add = take_lap(timer);
	if (!ret)
		ret = stage_apply(timer->stage, 0, err);
	cost->step = take_lap(timer);
	bytes_release(&message);
	return ret;
}

/* The first pass and the first step also fault their pages in, and do not count. */
static int time_stage(struct timer *timer, struct block_cost *cost, struct error *err)
{
	int count = timer->stage->settings.micro_batch, ret = 0;
	double fresh = 0, one = 0, many = 0;

	for (int i = 0; !ret && i < 2; i++) {
		ret = time_pass(timer, count, &many, err);
		if (!ret)
			ret = time_step(timer, cost, err);
	}
	if (!ret)
		ret = time_pass(timer, 1, &fresh, err);
	if (!ret)
		ret = time_pass(timer, 1, &one, err);
	many -= fmax(fresh - one, 0);
	cost->step += fmax(fresh - one, 0);
	cost->example = fmin(fmax((many - one) / (count - 1), many / count / 4), many / count);
	cost->pass = fmax(many - count * cost->example, 0);
	return ret;
}

static int time_block(const struct planner *planner, int block, struct error *err)
{
	struct stage_settings settings = {
		.graph = &planner->model->graph,
		.hyperparameters = planner->hyperparameters,
		.role = STAGE_REPLICA,
		.compression = planner->input->compression,
		.range = { .first = block, .end = block + 1 },
		.follows_another = block,
		.slots = 1,
		.memory = SIZE_MAX / 2,
		.pool = planner->input->hosts.pool,
	};
	double operations = (double)graph_operation_count(settings.graph, settings.range);
	struct timer timer = { 0 };
	size_t size;
	int ret;

	if (!stage_size(&settings))
		return 0;
	settings.hyperparameters.learning_rate = 0;
	settings.micro_batch = (int)fmax(fmin(TIMED_OPERATIONS / (operations + 1), MOST_TIMED), 2);
	ret = stage_create(&timer.stage, &settings, err);
	if (ret)
		goto out;
	size = settings.micro_batch * timer.stage->input_size;
	timer.in =
		calloc(2 * size + settings.micro_batch * timer.stage->output_size, sizeof(float));
	if (!timer.in) {
		ret = error_memory(err);
		goto out;
	}
	timer.in_gradient = settings.follows_another ? timer.in + size : NULL;
	timer.out = timer.in + 2 * size;
	axes_normalise(timer.in, 1, size, 0);
	ret = time_stage(&timer, &planner->costs[block], err);
out:
	free(timer.in);
	stage_destroy(timer.stage);
	return ret;
}

int time_blocks(struct planner *planner, int block, struct error *err)
{
	int ret = 0;

	while (!ret && planner->timed > block)
		ret = time_block(planner, --planner->timed, err);
	return ret;
}
