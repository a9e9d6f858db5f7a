// SPDX-License-Identifier: MIT
/*
 * The placement in which each store trains a copy on its own photos. The tuner adds up their gradients
 * and compresses the sum in turn. Every copy, its own among them, steps by what that message holds.
 */
#include "train/deep/courier.h"
#include "train/deep/drill.h"
#include "train/deep/lot.h"

struct gathering {
	struct courier *courier;
	double loss;
};

static int start(struct drill *drill)
{
	const struct train_options *options = drill->schooling->options;
	int ret = drill_add_post(drill, THE_SOLVER, drill_settings(drill, STAGE_FOLLOWS)) ?:
		courier_create(&drill->courier, drill->own, options->compression, options->seed,
			       drill->err);

	if (ret)
		return ret;
	drill->schooling->report->payload = courier_size(drill->courier);
	return drill_add_post(drill, EVERY_SHARE, drill_settings(drill, STAGE_COPIES));
}

static int take_gradients(void *context, size_t share, struct parcel *answer, struct error *err)
{
	struct gathering *gathering = context;

	gathering->loss += json_number_value(json_object_get(answer->fields, "loss"));
	return courier_add(gathering->courier, (struct slice[]){ bytes_slice(&answer->data) }, err);
}

/* The shares hear of each sum with the next batch. They are heard in turn, so that sums come out the same. */
static int step(struct drill *drill, double *loss)
{
	struct gathering gathering = { drill->courier };
	struct question question = { .most = courier_size(drill->courier),
				     take_gradients,
				     .context = &gathering };
	struct bytes *sum = &drill->sum;
	struct error *err = drill->err;
	const size_t *indices;
	size_t count = batches_get(&drill->batches, drill->step, &indices);
	bool stepped = sum->size;
	int ret;

	lot_pack(sum, &drill->schooling->examples, indices, count, count);
	if (sum->failed)
		return error_memory(err);
	question.fields = json_pack("{ss sI sb}", "kind", "learn", "step", (json_int_t)drill->step,
				    "stepped", stepped);
	question.data = bytes_slice(sum);
	ret = schooling_ask(drill->schooling, question);
	*loss += gathering.loss;

	sum->size = 0;
	ret = ret ?: courier_send(drill->courier, sum, err);
	ret = ret ?: courier_add(drill->courier, (struct slice[]){ bytes_slice(sum) }, err);
	return ret ?: stage_apply(drill->own, drill->step, err);
}

const struct placement copies_placement = { start, step };
