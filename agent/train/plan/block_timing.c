// SPDX-License-Identifier: MIT
#include "train/plan/block_timing.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "train/algebra/axes.h"
#include "train/finetune/gradient_codec.h"

/* In the forward pass that is timed: enough to tell an example's cost from a pass's. */
#define TIMED_OPERATIONS 8e9
#define MOST_TIMED 16

struct trial {
	struct stage *stage;
	struct gradient_codec *codec;
	float *in, *out, *in_gradient;
	double lap;
};

static double take_lap(struct trial *trial)
{
	double start = trial->lap;

	trial->lap = clock_seconds();
	return trial->lap - start;
}

static int time_pass(struct trial *trial, int count, double *seconds, struct error *err)
{
	int ret = stage_forward(trial->stage, 0, trial->out, trial->in, count, err);

	if (!ret)
		ret = stage_backward(trial->stage, 0, trial->in_gradient, trial->out, err);
	*seconds = take_lap(trial);
	return ret;
}

static int time_step(struct trial *trial, struct block_cost *cost, struct error *err)
{
	struct bytes message = { 0 };
	int ret = gradient_codec_send(trial->codec, &message, err);

	cost->send = take_lap(trial);
	cost->message_bytes = (double)message.size;
	if (!ret)
		ret = gradient_codec_add(trial->codec, bytes_slice(&message), err);
	cost->add = take_lap(trial);
	if (!ret)
		ret = stage_apply(trial->stage, 0, err);
	cost->step = take_lap(trial);
	bytes_release(&message);
	return ret;
}

/* The first pass and the first step also fault their pages in, and do not count. */
static int run(struct trial *trial, struct block_cost *cost, struct error *err)
{
	int count = trial->stage->settings.micro_batch, ret = 0;
	double fresh = 0, one = 0, many = 0;

	for (int i = 0; !ret && i < 2; i++) {
		ret = time_pass(trial, count, &many, err);
		if (!ret)
			ret = time_step(trial, cost, err);
	}
	if (!ret)
		ret = time_pass(trial, 1, &fresh, err);
	if (!ret)
		ret = time_pass(trial, 1, &one, err);
	many -= fmax(fresh - one, 0);
	cost->step += fmax(fresh - one, 0);
	cost->example = fmin(fmax((many - one) / (count - 1), many / count / 4), many / count);
	cost->pass = fmax(many - count * cost->example, 0);
	return ret;
}

int timing_measure(struct block_cost *cost, struct stage_settings settings,
		   enum compression compression, struct error *err)
{
	double operations = (double)graph_operation_count(settings.graph, settings.range);
	struct trial trial = { 0 };
	size_t size;
	int ret;

	*cost = (struct block_cost){ 0 };
	if (!stage_size(&settings))
		return 0;
	settings.hyperparameters.learning_rate = 0;
	settings.role = STAGE_REPLICA;
	settings.follows_another = settings.range.first;
	settings.micro_batch = (int)fmax(fmin(TIMED_OPERATIONS / (operations + 1), MOST_TIMED), 2);
	settings.slots = 1;
	settings.memory = SIZE_MAX / 2;
	ret = stage_create(&trial.stage, &settings, err);
	if (!ret)
		ret = gradient_codec_create(&trial.codec, trial.stage, compression, 0, err);
	if (!ret) {
		size = settings.micro_batch * trial.stage->input_size;
		trial.in = calloc(2 * size + settings.micro_batch * trial.stage->output_size,
				  sizeof(float));
		ret = trial.in ? 0 : error_memory(err);
	}
	if (!ret) {
		trial.in_gradient = settings.follows_another ? trial.in + size : NULL;
		trial.out = trial.in + 2 * size;
		axes_normalise(trial.in, 1, size, 0);
		ret = run(&trial, cost, err);
	}
	free(trial.in);
	gradient_codec_destroy(trial.codec);
	stage_destroy(trial.stage);
	return ret;
}
