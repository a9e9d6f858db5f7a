// SPDX-License-Identifier: MIT
/* Gradient descent on examples that stay in place: each shard has an SGD worker. */
#include <string.h>

#include "train/linear/sgd_coordinator.h"
#include "train/linear/sgd_worker.h"
#include "train/training_run.h"

static int sgd_step(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct packed *in = request;
	int ret = 0;

	if (!shard->sgd_worker)
		ret = sgd_worker_create(&shard->sgd_worker, &shard->examples, shard->pool, err);
	if (!ret)
		ret = sgd_worker_answer(shard->sgd_worker, in->bytes, &shard->packed, err);
	((struct packed *)result)->bytes = bytes_slice(&shard->packed);
	return ret;
}

const struct shard_op sgd_step_op = {
	.name = "sgd_step",
	.request = &packed_type,
	.result = &packed_type,
	.run = sgd_step,
	.earliest = SHARD_HELD_OUT,
	.latest = SHARD_HELD_OUT,
};

static int take_gradient(void *coordinator, size_t shard, const void *value, struct error *err)
{
	return sgd_coordinator_receive(coordinator, ((const struct packed *)value)->bytes, err);
}

int solve_by_gradients(struct training_run *run)
{
	struct sgd_coordinator_settings settings = {
		.class_count = run->examples.head.class_count,
		.feature_count = run->examples.feature_count,
		.independent = run->examples.head.independent,
		.examples = run->count,
		.held_out = run->held_out,
		.compression = run->options->compression,
		.seed = run->options->seed,
	};
	struct sgd_coordinator_forecast forecast = sgd_coordinator_predict(&settings);
	size_t size = training_run_size(run) * sizeof(float);
	struct sgd_coordinator *coordinator;
	struct bytes message = { 0 };
	int ret = sgd_coordinator_create(&coordinator, &settings, run->err);

	while (!ret && (ret = sgd_coordinator_send(coordinator, &message, run->err)) > 0) {
		struct shard_call call = {
			.op = &sgd_step_op,
			.request = &(struct packed){ .bytes = bytes_slice(&message) },
			.most = MAX(forecast.up, forecast.set_up_up),
			.take = take_gradient,
			.context = coordinator,
		};

		ret = session_call(run->session, &call, run->err);
		run->report->steps++;
		message.size = 0;
	}
	if (!ret) {
		memcpy(run->fit.trial, sgd_coordinator_trial(coordinator), size);
		memcpy(run->fit.weights, sgd_coordinator_weights(coordinator), size);
		run->report->payload = sgd_coordinator_payload(coordinator);
	}
	bytes_release(&message);
	sgd_coordinator_destroy(coordinator);
	return ret;
}
