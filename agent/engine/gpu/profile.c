// SPDX-License-Identifier: MIT
#include "engine/gpu/profile.h"

#include "engine/gpu/batch_loader.h"

int profile_pass(struct gpu_engine *engine, double *seconds, struct error *err)
{
	const struct network *network = &engine->network;

	return network->gpu->operations->time(network->queue, network->programs[0].recording,
					      seconds, err);
}

int profile_layer(struct gpu_engine *engine, int index, struct error *text)
{
	const struct network *network = &engine->network;
	const struct program *program = &network->programs[0];
	const struct step *steps = network->plan.steps;
	bool classifier = index == network->plan.step_count;
	const struct choice *choice;
	int ret, times = 1;
	double seconds;

	if (index >= layer_count(network))
		return -ENOENT;
	for (int i = 0; !classifier && i < network->plan.step_count; i++) {
		bool same = step_same_work(&steps[i], &steps[index]);

		if (same && i < index)
			return 0;
		times += same && i > index;
	}
	ret = routine_time(network, program, index, &seconds, text);
	if (ret)
		return ret;
	choice = &program->choices[index];
	if (choice->routines[0])
		error_format(text, "%d x %.0f us as %s, %s. Tried: %s", times, 1e6 * seconds,
			     choice->method.name,
			     network->gpu->operations->name(choice->routines[0]), choice->outcomes);
	else
		error_format(text, "%d x %.0f us in a kernel of ours", times, 1e6 * seconds);
	if (classifier)
		error_prefix(text, "head");
	else
		step_name_in_error(network->graph, &steps[index], text);
	return 1;
}
