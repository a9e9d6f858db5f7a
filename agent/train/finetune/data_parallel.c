// SPDX-License-Identifier: MIT
/*
 * The placement in which each shard trains a replica on its own photos. The solver adds up their
 * gradients and compresses the sum in turn. Every replica, and the solver too, then steps by what
 * that message holds, so all keep the same weights.
 */
#include "train/finetune/finetune_run.h"

struct gradient_sum {
	struct stage *reducer;
	double loss;
};

static int start(struct finetune_run *run, struct error *err)
{
	int ret = finetune_run_add_stage(run, THE_SOLVER, finetune_run_settings(run, STAGE_REDUCER),
					 err);

	if (ret)
		return ret;
	run->report->gradient_bytes = run->solver.stage->message_size;
	return finetune_run_add_stage(run, EVERY_SHARD, finetune_run_settings(run, STAGE_REPLICA),
				      err);
}

static int take_gradients(void *context, size_t shard, const void *value, struct error *err)
{
	const struct replica_gradients *gradients = value;
	struct gradient_sum *sum = context;

	sum->loss += gradients->loss;
	return stage_add_gradients(sum->reducer, gradients->compressed, err);
}

/* The results are taken in the order of the shards, so that the sum is the same in every run. */
static int step(struct finetune_run *run, const size_t *indices, size_t count, double *loss,
		struct error *err)
{
	struct gradient_sum sum = { .reducer = run->solver.stage };
	struct replica_step request = {
		.step = run->step,
		.last_sum = bytes_slice(&run->last_sum),
		.minibatch = batches_describe(&run->batches, indices, count, count),
	};
	struct shard_call call = {
		.op = &replica_step_op,
		.request = &request,
		.most = sum.reducer->message_size,
		.take = take_gradients,
		.context = &sum,
	};
	int ret = session_call(run->session, &call, err);

	if (ret)
		return ret;
	*loss += sum.loss;
	run->last_sum.size = 0;
	ret = stage_send_gradients(sum.reducer, &run->last_sum, err);
	if (ret)
		return ret;
	ret = stage_add_gradients(sum.reducer, bytes_slice(&run->last_sum), err);
	if (ret)
		return ret;
	return stage_apply(sum.reducer, run->step, err);
}

const struct placement data_parallel_placement = { .start = start, .step = step };
