// SPDX-License-Identifier: MIT
/*
 * Choosing among a library's routines for a filter. Each is checked as well as timed, since the
 * libraries' C interfaces also offer routines that are known to give wrong results.
 */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "engine/gpu/network.h"

#define CANDIDATES 2
#define RANKS 8
#define TIMED_RUNS 4

/* Returns 0 if the step's present choice gives the right results, and -EDOM if not. */
static int check(const struct network *network, const struct program *program, int index,
		 struct error *err)
{
	const struct gpu_operations *operations = network->gpu->operations;
	const struct gpu_task *task = &program->choices[index].task;
	const struct step *step = &network->plan.steps[index];
	struct cuda_call in = {
		.kernel = CUDA_FILL,
		.batch = program->batch,
		.shape = task->in_shape,
		.out = (void *)step_input(network, program, step),
		.accumulates = true,
	};
	struct cuda_call out = {
		.kernel = CUDA_FILL,
		.batch = program->batch,
		.shape = task->shape,
		.out = network_value(network, program, step->out),
		.accumulates = task->accumulates,
	};
	struct cuda_call spots = {
		.kernel = CUDA_SPOT_CHECK,
		.batch = program->batch,
		.shape = task->shape,
		.in_shape = task->in_shape,
		.out = network->flag,
		.in = in.out,
		.other = out.out,
		.weight = network->layers[index].weight,
		.bias = network->layers[index].bias,
		.activation = task->activation,
		.window = task->window,
		.groups = task->groups,
		.accumulates = task->accumulates,
	};
	static const int zero;
	int ret, wrong = 0;

	ret = operations->copy(network->queue, network->flag, &zero, sizeof(zero), err) ?:
		operations->launch(network->queue, &in, err)				?:
		operations->launch(network->queue, &out, err)				?:
		step_queue(network, program, index, err)				?:
		operations->launch(network->queue, &spots, err)				?:
		gpu_download(network->gpu, network->queue, &wrong, network->flag, sizeof(wrong),
			     err);
	return ret || !wrong ? ret : error_set(err, -EDOM, "it gives wrong results");
}

/* The host learns of an overflow in fp16 only if the NaN that follows it reaches the features. */
static int check_nan_survives(const struct network *network, const struct program *program,
			      int index, struct error *err)
{
	const struct step *step = &network->plan.steps[index];
	static const half nan = HALF_NAN;
	half result = 0;
	int ret;

	ret = network->gpu->operations->copy(
		network->queue, (void *)step_input(network, program, step), &nan, sizeof(nan), err);
	if (!ret)
		ret = step_queue(network, program, index, err) ?:
			gpu_download(network->gpu, network->queue, &result,
				     network_value(network, program, step->out), sizeof(result),
				     err);
	return ret || !half_is_finite(result) ? ret : error_set(err, -EDOM, "it hides overflows");
}

static int measure(const struct network *network, const struct program *program, int index,
		   double *seconds, struct error *err)
{
	double start = clock_seconds();
	int ret = 0;

	for (int i = 0; !ret && i < TIMED_RUNS; i++)
		ret = step_queue(network, program, index, err);
	if (!ret)
		ret = network->gpu->operations->wait(network->queue, err);
	*seconds = clock_seconds() - start;
	return ret;
}

/* Tries routines for the choice's task against @best. Fails only if nothing can go on. */
static int compete(const struct network *network, const struct program *program, int index,
		   struct choice *best, double *best_seconds, struct error *err)
{
	const struct gpu_operations *operations = network->gpu->operations;
	struct choice *choice = &program->choices[index];
	int sound = 0;

	for (int rank = 0; rank < RANKS && sound < CANDIDATES; rank++) {
		int ret = operations->prepare(network->queue, &choice->routines[0], &choice->task,
					      rank, err);
		struct gpu_routine *loser = choice->routines[0];
		double seconds = 0;

		if (ret == -ENOENT)
			break;
		if (!ret)
			ret = check(network, program, index, err)		?:
				measure(network, program, index, &seconds, err) ?:
				check_nan_survives(network, program, index, err);
		sound += !ret;
		if (!ret && seconds < *best_seconds) {
			loser = best->routines[0];
			*best = *choice;
			*best_seconds = seconds;
		}
		/* A failure may have left the routine in the queue. */
		ret = operations->wait(network->queue, err) ?: ret;
		operations->discard(loser);
		if (ret == ERROR_GPU_LOST || ret == -ENOMEM)
			return ret;
	}
	return 0;
}

static bool same_filter(const struct gpu_task *a, const struct gpu_task *b)
{
	return a->kind == b->kind && a->accumulates == b->accumulates &&
		a->activation == b->activation && a->groups == b->groups &&
		!memcmp(&a->shape, &b->shape, sizeof(a->shape)) &&
		!memcmp(&a->in_shape, &b->in_shape, sizeof(a->in_shape)) &&
		!memcmp(&a->window, &b->window, sizeof(a->window));
}

static int choose_filter(const struct network *network, const struct program *program, int index,
			 struct error *err)
{
	struct choice *choice = &program->choices[index], best = { 0 };
	double seconds = INFINITY;
	int ret;

	for (int i = 0; i < index; i++) {
		if (same_filter(&program->choices[i].task, &choice->task)) {
			*choice = program->choices[i];
			choice->borrowed = true;
			return 0;
		}
	}
	/* Unfused too, since the only fused routine may be a slow one of last resort. */
	ret = compete(network, program, index, &best, &seconds, err);
	choice->task.fused = false;
	if (!ret)
		ret = compete(network, program, index, &best, &seconds, err);
	*choice = best;
	if (ret || choice->routines[0])
		return ret;
	return error_set(err, -ENOTSUP,
			 "the libraries have no routine for it that gives right results");
}

int step_choose(const struct network *network, const struct program *program, int index,
		struct error *err)
{
	bool classifier = index == network->plan.step_count;
	const struct step *step = &network->plan.steps[index];
	struct choice *choice = &program->choices[index];
	struct gpu_task tasks[2] = { classifier_task(network, program->batch) };
	int ret = 0, count = classifier ? 1 : step_tasks(tasks, step, program->batch);

	for (int i = 0; !ret && i < count; i++) {
		tasks[i].workspace_size = network->workspace_size;
		if (!classifier && step_is_filter(step)) {
			choice->task = tasks[i];
			ret = choose_filter(network, program, index, err);
		} else {
			ret = network->gpu->operations->prepare(
				network->queue, &choice->routines[i], &tasks[i], 0, err);
		}
	}
	return ret;
}
