// SPDX-License-Identifier: MIT
/* Descent in steps, with the examples left where they are: the SGD coordinator's exchanges, over a training session. */
#include <string.h>

#include "train/training_run.h"
#include "train/linear/sgd_coordinator.h"

static int take_gradient(void *coordinator, size_t shard, struct message *answer, struct error *err)
{
	return sgd_coordinator_receive(coordinator, bytes_slice(&answer->data), err);
}

static int run_steps(struct training_run *training_run, struct sgd_coordinator *coordinator,
		     size_t most)
{
	struct bytes message = { 0 };
	int ret;

	while ((ret = sgd_coordinator_send(coordinator, &message, training_run->err)) > 0) {
		ret = training_run_ask(training_run,
				       (struct question){ json_pack("{ss}", "kind", "step"),
							  bytes_slice(&message), most,
							  take_gradient, .context = coordinator });
		if (ret)
			break;
		training_run->report->steps++;
		message.size = 0;
	}
	bytes_release(&message);
	return ret;
}

int solve_by_gradients(struct training_run *training_run)
{
	const struct examples *examples = &training_run->examples;
	struct sgd_coordinator_settings settings = {
		.class_count = examples->head.class_count,
		.feature_count = examples->feature_count,
		.independent = examples->head.independent,
		.examples = training_run->count,
		.held_out = training_run->held_out,
		.compression = training_run->options->compression,
		.seed = training_run->options->seed,
	};
	struct sgd_coordinator_forecast forecast = sgd_coordinator_predict(&settings);
	size_t size = training_run_size(training_run) * sizeof(float);
	struct sgd_coordinator *coordinator = NULL;
	int ret = sgd_coordinator_create(&coordinator, &settings, training_run->err) ?:
		run_steps(training_run, coordinator, MAX(forecast.up, forecast.set_up_up));

	if (!ret) {
		memcpy(training_run->fit.trial, sgd_coordinator_trial(coordinator), size);
		memcpy(training_run->fit.weights, sgd_coordinator_weights(coordinator), size);
		training_run->report->payload = sgd_coordinator_payload(coordinator);
	}
	sgd_coordinator_destroy(coordinator);
	return ret;
}
