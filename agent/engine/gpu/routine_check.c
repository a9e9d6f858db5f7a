// SPDX-License-Identifier: MIT
/*
 * Checking and timing a library's routine on noise. The check is needed since the libraries' C
 * interfaces also offer routines that are known to give wrong results.
 */
#include "engine/gpu/network.h"

/* The call that recomputes a sample of a step's outputs. It also says where the operands are. */
static struct cuda_call spot_check_for(const struct network *network, const struct program *program,
				       int index)
{
	const struct gpu_task *task = &program->choices[index].method.tasks[0];
	const struct step *step = &network->plan.steps[index];
	struct cuda_call call = {
		.kernel = CUDA_SPOT_CHECK,
		.batch = program->batch,
		.shape = task->shape,
		.in_shape = task->in_shape,
		.out = network->flag,
		.weight = network->layers[index].weight,
		.activation = task->activation,
		.window = task->window,
		.groups = task->groups,
		.accumulates = task->accumulates,
	};

	if (index == network->plan.step_count) {
		call.in = network_value(network, program, network->plan.out);
		call.other = network->scratch;
		call.f32_output = true;
		return call;
	}
	call.in = step_input(network, program, step);
	call.other = network_value(network, program, step->out);
	call.bias = network->layers[index].bias;
	if (step->node->op == OP_ATTENTION) {
		call.kernel = CUDA_SPOT_CHECK_ATTENTION;
		call.shape = step->node->shape;
		call.in_shape = step->node->shape;
		call.groups = step->node->groups;
		call.weight = network_value(network, program, step->in[1]);
		call.bias = network_value(network, program, step->in[2]);
	}
	return call;
}

/* Noise goes in the inputs, and NaN in an output that the step is not to read. */
static int fill_operands(const struct network *network, const struct cuda_call *check,
			 struct error *err)
{
	const struct gpu_operations *operations = network->gpu->operations;
	const void *inputs[] = { check->in, check->weight, check->bias };
	int count = check->kernel == CUDA_SPOT_CHECK_ATTENTION ? 3 : 1;
	struct cuda_call fill = {
		.kernel = CUDA_FILL,
		.batch = check->batch,
		.shape = check->shape,
		.out = (void *)check->other,
		.accumulates = check->accumulates,
	};
	int ret;

	fill.shape.channels *= check->f32_output ? 2 : 1;
	ret = operations->launch(network->queue, &fill, err);
	fill.shape = check->in_shape;
	fill.accumulates = true;
	for (int i = 0; !ret && i < count; i++) {
		fill.out = (void *)inputs[i];
		fill.seed = i + 1;
		ret = operations->launch(network->queue, &fill, err);
	}
	return ret;
}

/* The host learns of an overflow in fp16 only if the NaN that follows it reaches the features. */
static int check_nan_survives(const struct network *network, const struct program *program,
			      int index, const struct cuda_call *check, struct error *err)
{
	static const half nan = HALF_NAN;
	half result = 0;
	int ret;

	ret = network->gpu->operations->copy(network->queue, (void *)check->in, &nan, sizeof(nan),
					     err);
	if (!ret)
		ret = step_queue(network, program, index, err);
	if (!ret)
		ret = gpu_download(network->gpu, network->queue, &result, check->other,
				   sizeof(result), err);
	if (!ret && half_is_finite(result))
		return error_set(err, -EDOM, "it hides overflows");
	return ret;
}

int routine_check(const struct network *network, const struct program *program, int index,
		  struct error *err)
{
	const struct gpu_operations *operations = network->gpu->operations;
	struct cuda_call check = spot_check_for(network, program, index);
	static const int zero;
	int ret, wrong = 0;

	ret = operations->copy(network->queue, network->flag, &zero, sizeof(zero), err);
	if (ret)
		return ret;
	ret = fill_operands(network, &check, err);
	if (ret)
		return ret;
	ret = step_queue(network, program, index, err);
	if (ret)
		return ret;
	ret = operations->launch(network->queue, &check, err);
	if (ret)
		return ret;
	ret = gpu_download(network->gpu, network->queue, &wrong, network->flag, sizeof(wrong), err);
	if (ret)
		return ret;
	if (wrong)
		return error_set(err, -EDOM, "it gives wrong results");
	/* The classifier comes after the features, and its sums stay in fp32. */
	return check.f32_output ? 0 : check_nan_survives(network, program, index, &check, err);
}

/* It is timed as a recording, or else the host's calls would dominate for a small batch. */
int routine_time(const struct network *network, const struct program *program, int index,
		 double *seconds, struct error *err)
{
	const struct gpu_operations *operations = network->gpu->operations;
	struct gpu_routine *recording;
	int ret;

	ret = network_record(network, program, &recording, index, index + 1, err);
	if (!ret)
		ret = operations->time(network->queue, recording, seconds, err);
	operations->discard(recording);
	return ret;
}
