// SPDX-License-Identifier: MIT
/* Chooses, for each step, the quickest of the libraries' routines that gives right results. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/gpu/network.h"

/* Up to ATTEMPTS of a method's first RANKS routines are tried, until CANDIDATES are timed. */
#define RANKS 48
#define ATTEMPTS 8
#define CANDIDATES 2

_Static_assert(RANKS <= UINT8_MAX / METHOD_LIMIT, "a byte names a method and a rank");

/* The choice that is being tried is in the program, and the best so far in @best. */
struct tuning {
	const struct network *network;
	const struct program *program;
	int index;
	struct method methods[METHOD_LIMIT];
	struct choice best;
	char outcomes[sizeof(((struct choice *)0)->outcomes)];
};

static void discard_routines(const struct network *network, struct choice *choice)
{
	for (size_t i = 0; i < ARRAY_SIZE(choice->routines); i++) {
		network->gpu->operations->discard(choice->routines[i]);
		choice->routines[i] = NULL;
	}
}

static void note_outcome(struct tuning *tuning, const struct choice *choice, const char *outcome)
{
	const struct gpu_routine *routine = choice->routines[0];
	size_t used = strlen(tuning->outcomes);

	snprintf(tuning->outcomes + used, sizeof(tuning->outcomes) - used, "%s%s, %s%s%s",
		 used ? "; " : "", choice->method.name,
		 routine ? tuning->network->gpu->operations->name(routine) : "",
		 routine ? ": " : "", outcome);
}

static int try_routine(struct tuning *tuning, int number, int rank, struct error *err)
{
	const struct network *network = tuning->network;
	const struct gpu_operations *operations = network->gpu->operations;
	struct choice *choice = &tuning->program->choices[tuning->index];
	const struct method *method = &tuning->methods[number];
	char time[32];
	int waited, ret = 0;

	*choice = (struct choice){ .method = *method, .candidate = 1 + number * RANKS + rank };
	for (int i = 0; !ret && i < method->task_count; i++) {
		choice->method.tasks[i].workspace_size = network->workspace_size;
		ret = operations->prepare(network->queue, &choice->routines[i],
					  &choice->method.tasks[i], rank, err);
	}
	if (!ret)
		ret = routine_check(network, tuning->program, tuning->index, err);
	if (!ret)
		ret = routine_time(network, tuning->program, tuning->index, &choice->seconds, err);
	snprintf(time, sizeof(time), "%.0f us", 1e6 * choice->seconds);
	if (ret != -ENOENT || !rank)
		note_outcome(tuning, choice, ret ? err->message : time);

	/* A failure may have left the routine in the queue. */
	waited = operations->wait(network->queue, err);
	if (waited)
		ret = waited;
	if (ret || choice->seconds >= tuning->best.seconds) {
		discard_routines(network, choice);
		return ret;
	}
	discard_routines(network, &tuning->best);
	tuning->best = *choice;
	return 0;
}

/* Fails only if the device is lost or out of memory. */
static int try_method(struct tuning *tuning, int number, struct error *err)
{
	const struct method *method = &tuning->methods[number];
	/* One routine for attention is enough, since cuDNN takes about a second to compile each. */
	bool filter = method->tasks[0].kind != GPU_ATTENTION && method->task_count == 1;
	int wanted = filter ? CANDIDATES : 1, attempts = 0;

	for (int rank = 0; rank < RANKS && attempts < ATTEMPTS && wanted; rank++) {
		int ret = try_routine(tuning, number, rank, err);

		if (ret == ERROR_GPU_LOST || ret == -ENOMEM)
			return ret;
		if (ret == -ENOENT)
			break;
		attempts += ret != -ENOTSUP;
		wanted -= !ret;
	}
	return 0;
}

bool step_same_work(const struct step *a, const struct step *b)
{
	return a->node->op == b->node->op && a->node->groups == b->node->groups &&
		!a->node->inputs[0] == !b->node->inputs[0] && a->accumulates == b->accumulates &&
		activation_of(a->activation) == activation_of(b->activation) &&
		!memcmp(&a->node->shape, &b->node->shape, sizeof(a->node->shape)) &&
		!memcmp(&a->in_shape, &b->in_shape, sizeof(a->in_shape)) &&
		!memcmp(&a->node->window, &b->node->window, sizeof(a->node->window));
}

int step_choose(const struct network *network, const struct program *program, int index,
		uint8_t earlier, struct error *err)
{
	struct tuning tuning = {
		.network = network,
		.program = program,
		.index = index,
		.best.seconds = INFINITY,
	};
	struct choice *choice = &program->choices[index];
	int ret = 0, count = step_methods(tuning.methods, network, index, program->batch);

	if (!count)
		return 0;
	for (int i = 0; index < network->plan.step_count && i < index; i++) {
		if (step_same_work(&network->plan.steps[i], &network->plan.steps[index])) {
			*choice = program->choices[i];
			choice->borrowed = true;
			return 0;
		}
	}
	if (earlier && earlier <= count * RANKS &&
	    !try_routine(&tuning, (earlier - 1) / RANKS, (earlier - 1) % RANKS, err))
		count = 0;
	for (int i = 0; !ret && i < count; i++)
		ret = try_method(&tuning, i, err);
	*choice = tuning.best;
	memcpy(choice->outcomes, tuning.outcomes, sizeof(choice->outcomes));
	if (ret || choice->routines[0])
		return ret;
	return error_set(err, -ENOTSUP,
			 "the libraries have no routine for it that gives right results (%s)",
			 choice->outcomes);
}
