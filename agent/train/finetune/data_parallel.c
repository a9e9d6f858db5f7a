// SPDX-License-Identifier: MIT
/*
 * The placement in which each shard trains a replica on its own photos. The solver adds up their
 * gradients and compresses the sum in turn. Every replica, and the solver too, then steps by what
 * that message holds, so all keep the same weights.
 */
#include "train/finetune/coordinator_state.h"
#include "train/finetune/gradient_codec.h"

struct gradient_sum {
	struct gradient_codec *codec;
	double loss;
};

static int start(struct finetune_run *run, struct error *err)
{
	const struct finetune_task *task = run->task;
	int ret = finetune_run_add_stage(run, THE_SOLVER, finetune_run_settings(run, STAGE_REDUCER),
					 err);

	if (ret)
		return ret;
	ret = gradient_codec_create(&run->codec, run->solver.stage, task->compression, task->seed,
				    err);
	if (ret)
		return ret;
	run->report->gradient_bytes = gradient_codec_size(run->codec);
	return finetune_run_add_stage(run, EVERY_SHARD, finetune_run_settings(run, STAGE_REPLICA),
				      err);
}

static int take_gradients(void *context, size_t shard, const void *value, struct error *err)
{
	const struct replica_gradients *gradients = value;
	struct gradient_sum *sum = context;

	sum->loss += gradients->loss;
	return gradient_codec_add(sum->codec, gradients->compressed, err);
}

/* The results are taken in the order of the shards, so that the sum is the same in every run. */
static int step(struct finetune_run *run, const size_t *indices, size_t count, double *loss,
		struct error *err)
{
	struct gradient_sum sum = { .codec = run->codec };
	struct replica_step request = {
		.step = run->step,
		.last_sum = bytes_slice(&run->last_sum),
		.minibatch = batches_describe(&run->batches, indices, count, count),
	};
	struct shard_call call = {
		.op = &replica_step_op,
		.request = &request,
		.most = gradient_codec_size(run->codec),
		.take = take_gradients,
		.context = &sum,
	};
	int ret = session_call(run->task->session, &call, err);

	if (ret)
		return ret;
	*loss += sum.loss;
	run->last_sum.size = 0;
	ret = gradient_codec_send(run->codec, &run->last_sum, err);
	if (ret)
		return ret;
	ret = gradient_codec_add(run->codec, bytes_slice(&run->last_sum), err);
	if (ret)
		return ret;
	return stage_apply(run->solver.stage, run->step, err);
}

const struct placement data_parallel_placement = { .start = start, .step = step };
