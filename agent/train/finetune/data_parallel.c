// SPDX-License-Identifier: MIT
/*
 * The placement in which each store trains a copy on its own photos. The tuner adds up their gradients
 * and compresses the sum in turn. Every copy, its own among them, steps by what that message holds.
 */
#include "train/finetune/gradient_codec.h"
#include "train/finetune/finetune_run.h"
#include "train/finetune/minibatch.h"

struct gathering {
	struct gradient_codec *gradient_codec;
	double loss;
};

static int start(struct finetune_run *finetune_run)
{
	const struct train_options *options = finetune_run->training_run->options;
	int ret = finetune_run_add_post(finetune_run, THE_SOLVER,
					finetune_run_settings(finetune_run, STAGE_FOLLOWS));

	if (!ret)
		ret = gradient_codec_create(&finetune_run->gradient_codec, finetune_run->own,
					    options->compression, options->seed, finetune_run->err);
	if (ret)
		return ret;
	finetune_run->training_run->report->payload =
		gradient_codec_size(finetune_run->gradient_codec);
	return finetune_run_add_post(finetune_run, EVERY_SHARD,
				     finetune_run_settings(finetune_run, STAGE_COPIES));
}

static int take_gradients(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct gathering *gathering = context;

	gathering->loss += json_number_value(json_object_get(answer->fields, "loss"));
	return gradient_codec_add(gathering->gradient_codec,
				  (struct slice[]){ bytes_slice(&answer->data) }, err);
}

/* The shards hear of each sum with the next batch. They are heard in turn, so that sums come out the same. */
static int step(struct finetune_run *finetune_run, double *loss)
{
	struct gathering gathering = { .gradient_codec = finetune_run->gradient_codec };
	struct question question = { .most = gradient_codec_size(finetune_run->gradient_codec),
				     .take = take_gradients,
				     .context = &gathering };
	struct bytes *sum = &finetune_run->sum;
	struct error *err = finetune_run->err;
	const size_t *indices;
	size_t count = batches_get(&finetune_run->batches, finetune_run->step, &indices);
	bool stepped = sum->size;
	int ret;

	minibatch_pack(sum, &finetune_run->training_run->examples, indices, count, count);
	if (sum->failed)
		return error_memory(err);
	question.fields = json_pack("{ss sI sb}", "kind", "learn", "step",
				    (json_int_t)finetune_run->step, "stepped", stepped);
	question.data = bytes_slice(sum);
	ret = training_run_ask(finetune_run->training_run, question);
	*loss += gathering.loss;

	sum->size = 0;
	if (!ret)
		ret = gradient_codec_send(finetune_run->gradient_codec, sum, err);
	if (!ret)
		ret = gradient_codec_add(finetune_run->gradient_codec,
					 (struct slice[]){ bytes_slice(sum) }, err);
	if (ret)
		return ret;
	return stage_apply(finetune_run->own, finetune_run->step, err);
}

const struct placement copies_placement = { .start = start, .step = step };
