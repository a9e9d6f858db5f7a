// SPDX-License-Identifier: MIT
#include "train/linear/lbfgs.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/vector.h"
#include "train/linear/loss.h"

#define BACKTRACKS 8
#define FIRST_STEP 2

/*
 * The vectors. DIVIDED is the gradient times the inverse of the curvature. Each remembered step has
 * its own copy of the last three.
 */
enum {
	GRADIENT,
	DIVIDED,
	CANDIDATE,
	NEXT_GRADIENT,
	DIRECTION,
	MOVE,
	GRADIENT_CHANGE,
	DIVIDED_CHANGE,
};

static float *vector(const struct descent *descent, int which)
{
	return descent->vectors + which * descent->size;
}

static float *remembered(const struct descent *descent, int which, int step)
{
	return vector(descent, which + 3 * (step % DESCENT_MEMORY));
}

static int evaluate(const struct descent *descent, double *loss, float *gradient,
		    const float *weights, struct error *err)
{
	size_t width = examples_width(descent->examples);
	int ret = loss_gradient(loss, gradient, descent->examples, descent->skipped, weights,
				descent->pool, err);

	for (size_t at = 0; at < descent->size; at += width) {
		*loss += descent->penalty / 2 * cpu_dot(weights + at, weights + at, width - 1);
		cpu_add_scaled(gradient + at, weights + at, (float)descent->penalty, width - 1);
	}
	return ret;
}

static int divide_gradient(const struct descent *descent, struct error *err)
{
	memcpy(vector(descent, DIVIDED), vector(descent, GRADIENT), descent->size * sizeof(float));
	return ridge_divide(vector(descent, DIVIDED), descent->curvature, descent->pool, err);
}

int descent_start(struct descent *descent, struct error *err)
{
	int ret;

	descent->size = examples_weight_count(descent->examples);
	descent->vectors = calloc((MOVE + 3 * DESCENT_MEMORY) * descent->size, sizeof(float));
	if (!descent->vectors)
		return error_memory(err);
	ret = evaluate(descent, &descent->loss, vector(descent, GRADIENT), descent->weights, err);
	if (ret)
		return ret;
	return divide_gradient(descent, err);
}

/* The two loops of L-BFGS, with the division done on the side by linearity. It points uphill. */
static void find_direction(const struct descent *descent)
{
	float *rest = vector(descent, CANDIDATE), *direction = vector(descent, DIRECTION);
	float alphas[DESCENT_MEMORY], curvatures[DESCENT_MEMORY], scale = FIRST_STEP;
	int last = descent->steps - 1, first = MAX(descent->steps - DESCENT_MEMORY, 0);
	size_t size = descent->size;

	memcpy(rest, vector(descent, GRADIENT), size * sizeof(float));
	memcpy(direction, vector(descent, DIVIDED), size * sizeof(float));
	for (int step = last; step >= first; step--) {
		const float *move = remembered(descent, MOVE, step);
		const float *change = remembered(descent, GRADIENT_CHANGE, step);
		const float *divided = remembered(descent, DIVIDED_CHANGE, step);

		curvatures[step - first] = cpu_dot(move, change, size);
		alphas[step - first] = cpu_dot(move, rest, size) / curvatures[step - first];
		cpu_add_scaled(rest, change, -alphas[step - first], size);
		cpu_add_scaled(direction, divided, -alphas[step - first], size);
		if (step == last)
			scale = curvatures[step - first] / cpu_dot(change, divided, size);
	}
	for (size_t i = 0; i < size; i++)
		direction[i] *= scale;
	for (int step = first; step <= last; step++) {
		float back = cpu_dot(remembered(descent, GRADIENT_CHANGE, step), direction, size) /
			curvatures[step - first];

		cpu_add_scaled(direction, remembered(descent, MOVE, step),
			       alphas[step - first] - back, size);
	}
}

static int accept(struct descent *descent, struct error *err)
{
	float *move = remembered(descent, MOVE, descent->steps);
	float *change = remembered(descent, GRADIENT_CHANGE, descent->steps);
	float *divided = remembered(descent, DIVIDED_CHANGE, descent->steps);
	size_t size = descent->size;
	int ret;

	for (size_t i = 0; i < size; i++) {
		move[i] = vector(descent, CANDIDATE)[i] - descent->weights[i];
		change[i] = vector(descent, NEXT_GRADIENT)[i] - vector(descent, GRADIENT)[i];
		divided[i] = -vector(descent, DIVIDED)[i];
	}
	memcpy(descent->weights, vector(descent, CANDIDATE), size * sizeof(float));
	memcpy(vector(descent, GRADIENT), vector(descent, NEXT_GRADIENT), size * sizeof(float));
	ret = divide_gradient(descent, err);
	cpu_add_scaled(divided, vector(descent, DIVIDED), 1, size);
	/* Negative examples bend the loss the wrong way in places, where the memory is no use. */
	descent->steps = cpu_dot(move, change, size) > 0 ? descent->steps + 1 : 0;
	return ret;
}

int descent_step(struct descent *descent, double *gain, struct error *err)
{
	float *candidate = vector(descent, CANDIDATE);
	size_t size = descent->size;
	double slope, length = 1, loss;

	*gain = 0;
	find_direction(descent);
	slope = cpu_dot(vector(descent, DIRECTION), vector(descent, GRADIENT), size);
	for (int i = 0; slope > 0 && i < BACKTRACKS; i++) {
		int ret;

		memcpy(candidate, descent->weights, size * sizeof(float));
		cpu_add_scaled(candidate, vector(descent, DIRECTION), (float)-length, size);
		ret = evaluate(descent, &loss, vector(descent, NEXT_GRADIENT), candidate, err);
		if (ret)
			return ret;
		if (loss <= descent->loss - 1e-4 * length * slope) {
			*gain = 1 - loss / descent->loss;
			descent->loss = loss;
			return accept(descent, err);
		}
		/* To the bottom of the parabola through what is known. */
		length *= fmax(slope * length / (2 * (loss - descent->loss + slope * length)), 0.1);
	}
	return 0;
}
