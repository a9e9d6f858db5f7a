// SPDX-License-Identifier: MIT
#include "train/linear/calibration.h"

#include <math.h>

#include "train/linear/loss.h"

/* A pattern search: step while that helps, and then halve the step. */
int calibration_search(struct calibration *best, bool independent, calibration_measure *measure,
		       void *context, struct error *err)
{
	int ret = measure(context, best, err);
	float step = 0.4f;

	for (int round = 0; !ret && round < 40 && step > 0.02f; round++) {
		bool moved = false;

		for (int way = 0; !ret && !moved && way < (independent ? 4 : 2); way++) {
			struct calibration next = *best;
			float change = way % 2 ? -step : step;

			if (way < 2)
				next.gain *= expf(change);
			else
				next.centre += 2 * change / next.gain;
			ret = measure(context, &next, err);
			moved = !ret && next.loss < best->loss;
			if (moved)
				*best = next;
		}
		step /= moved ? 1 : 2;
	}
	return ret;
}

struct scored {
	const struct examples *examples;
	const float *logits;
};

static int measure_here(void *context, struct calibration *calibration, struct error *err)
{
	const struct scored *scored = context;
	const struct examples *examples = scored->examples;
	struct weighted sum;
	int ret = loss_held_out(
		&sum, examples, scored->logits, calibration->gain, calibration->centre,
		calibration_doubt(examples_held_out(examples), examples->taught), err);

	if (!ret)
		calibration->loss = sum.loss / sum.weight;
	return ret;
}

int calibration_fit(struct calibration *best, const struct examples *examples, const float *logits,
		    struct error *err)
{
	return calibration_search(best, examples->head.independent, measure_here,
				  &(struct scored){ .examples = examples, .logits = logits }, err);
}

void calibration_apply(float *weights, size_t count, size_t width, struct calibration calibration)
{
	for (size_t i = 0; i < count * width; i++)
		weights[i] = calibration.gain *
			(weights[i] - ((i + 1) % width ? 0 : calibration.centre));
}
