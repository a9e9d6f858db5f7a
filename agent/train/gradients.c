// SPDX-License-Identifier: MIT
/* Descent in steps, with the examples left where they are: the stepper's exchanges, over a circle. */
#include <string.h>

#include "train/schooling.h"
#include "train/stepper.h"

static int take_gradient(void *stepper, size_t share, struct parcel *answer, struct error *err)
{
	return stepper_hear(stepper, bytes_slice(&answer->data), err);
}

static int run_steps(struct schooling *schooling, struct stepper *stepper, size_t most)
{
	struct bytes message = { 0 };
	int ret;

	while ((ret = stepper_speak(stepper, &message, schooling->err)) > 0) {
		ret = schooling_ask(schooling,
				    (struct question){ json_pack("{ss}", "kind", "step"),
						       bytes_slice(&message), most, take_gradient,
						       .context = stepper });
		if (ret)
			break;
		schooling->report->steps++;
		message.size = 0;
	}
	bytes_release(&message);
	return ret;
}

int solve_by_gradients(struct schooling *schooling)
{
	const struct examples *examples = &schooling->examples;
	struct stepper_settings settings = {
		.class_count = examples->head.class_count,
		.feature_count = examples->feature_count,
		.independent = examples->head.independent,
		.examples = schooling->count,
		.held_out = schooling->held_out,
		.compression = schooling->options->compression,
		.seed = schooling->options->seed,
	};
	struct stepper_forecast forecast = stepper_predict(&settings);
	size_t size = schooling_size(schooling) * sizeof(float);
	struct stepper *stepper = NULL;
	int ret = stepper_create(&stepper, &settings, schooling->err) ?:
		run_steps(schooling, stepper, MAX(forecast.up, forecast.set_up_up));

	if (!ret) {
		memcpy(schooling->fit.trial, stepper_trial(stepper), size);
		memcpy(schooling->fit.weights, stepper_weights(stepper), size);
		schooling->report->payload = stepper_payload(stepper);
	}
	stepper_destroy(stepper);
	return ret;
}
