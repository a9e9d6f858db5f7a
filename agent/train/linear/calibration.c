// SPDX-License-Identifier: MIT
#include "train/linear/calibration.h"

#include <math.h>
#include <stdlib.h>

#include "train/linear/loss.h"

int calibration_sum_loss(struct weighted *sum, struct calibration calibration,
			 const struct examples *examples, const float *logits, struct error *err)
{
	size_t classes = examples->head.class_count;
	float *values = malloc(classes * sizeof(*values));

	if (!values)
		return error_memory(err);
	*sum = (struct weighted){ 0 };
	for (size_t i = 0; i < examples_held_out(examples); i++, logits += classes) {
		const struct example *example = &examples->items[i];

#pragma omp simd
		for (size_t c = 0; c < classes; c++)
			values[c] = calibration.gain * (logits[c] - calibration.centre);
		sum->loss += loss_of_example(examples, example, values, calibration.doubt);
		sum->weight += example->weight;
	}
	free(values);
	return 0;
}

/* A pattern search: step while that helps, and then halve the step. */
int calibration_search(struct calibration *best, const struct examples *examples, size_t held_out,
		       calibration_measure *measure, void *context, struct error *err)
{
	/* Only sigmoids have a centre that matters. */
	int ways = examples->head.independent ? 4 : 2, ret;
	float step = 0.4f;

	/* Platt's smoothing keeps a few examples, all right, from making every score 0 or 1. */
	best->doubt = 1 / (float)(MIN(held_out, examples->taught) + 2);
	ret = measure(context, best, err);
	for (int round = 0; !ret && round < 40 && step > 0.02f; round++) {
		bool moved = false;

		for (int way = 0; !ret && !moved && way < ways; way++) {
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
	struct weighted sum;
	int ret = calibration_sum_loss(&sum, *calibration, scored->examples, scored->logits, err);

	if (!ret)
		calibration->loss = sum.loss / sum.weight;
	return ret;
}

int calibration_fit(struct calibration *best, const struct examples *examples, const float *logits,
		    struct error *err)
{
	return calibration_search(best, examples, examples_held_out(examples), measure_here,
				  &(struct scored){ .examples = examples, .logits = logits }, err);
}

void calibration_apply(float *weights, size_t count, size_t width, struct calibration calibration)
{
	for (size_t i = 0; i < count * width; i++)
		weights[i] = calibration.gain *
			(weights[i] - ((i + 1) % width ? 0 : calibration.centre));
}
