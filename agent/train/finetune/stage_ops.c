// SPDX-License-Identifier: MIT
/* The operations on a shard's stage. The solver runs its own stage through them too. */
#include <math.h>
#include <string.h>

#include "train/finetune/messages.h"

#define WEIGHT_LIMIT 1e9

static const struct struct_field target_fields[] = {
	FIELD_INT(struct target, class, 0, CLASS_LIMIT - 1),
	FIELD_BOOL(struct target, negative),
};
static const struct struct_type target_type = STRUCT_TYPE(struct target, target_fields);

static const struct struct_field item_fields[] = {
	FIELD_RAW(struct minibatch_item, hash),
	FIELD_FLOAT(struct minibatch_item, weight, 0, WEIGHT_LIMIT),
	FIELD_LIST(struct minibatch_item, targets, target_count, &target_type, .most = CLASS_LIMIT),
};
static const struct struct_type item_type = STRUCT_TYPE(struct minibatch_item, item_fields);

static const struct struct_field minibatch_fields[] = {
	FIELD_LIST(struct minibatch, items, count, &item_type, .most = BATCH_LIMIT),
};
const struct struct_type minibatch_type = STRUCT_TYPE(struct minibatch, minibatch_fields);

static const struct struct_field write_fields[] = {
	FIELD_INT(struct stage_values, array, 0, STAGE_ARRAY_LIMIT - 1),
	FIELD_COUNT(struct stage_values, first),
	FIELD_FLOATS(struct stage_values, values, count),
};
static const struct struct_type write_type = STRUCT_TYPE(struct stage_values, write_fields);

static const struct struct_field read_fields[] = {
	FIELD_INT(struct stage_values, array, 0, STAGE_ARRAY_LIMIT - 1),
	FIELD_COUNT(struct stage_values, first),
	FIELD_COUNT(struct stage_values, count),
};
static const struct struct_type read_type = STRUCT_TYPE(struct stage_values, read_fields);

static const struct struct_field pass_fields[] = {
	FIELD_INT(struct stage_pass, slot, 0, BATCH_LIMIT),
	FIELD_FLOATS(struct stage_pass, values, count),
	FIELD_STRUCT(struct stage_pass, minibatch, &minibatch_type),
};
static const struct struct_type pass_type = STRUCT_TYPE(struct stage_pass, pass_fields);

static const struct struct_field output_fields[] = {
	FIELD_FLOATS(struct stage_output, values, count),
	FIELD_FLOAT(struct stage_output, loss, -INFINITY, INFINITY),
};
static const struct struct_type output_type = STRUCT_TYPE(struct stage_output, output_fields);

static const struct struct_field step_fields[] = { FIELD_COUNT(struct stage_step, step) };
static const struct struct_type step_type = STRUCT_TYPE(struct stage_step, step_fields);

/* Whether there is a stage, with no pass under way. */
static bool is_idle(const struct stage *stage)
{
	for (int slot = 0; stage && slot < stage->settings.slots; slot++)
		if (stage->counts[slot])
			return false;
	return stage;
}

static float *find_values(const struct stage *stage, const struct stage_values *part)
{
	if (!is_idle(stage) || !stage->arrays[part->array] || !part->count ||
	    part->first + part->count > stage->size)
		return NULL;
	return stage->arrays[part->array] + part->first;
}

static int write_values(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct stage_values *part = request;
	float *values = find_values(shard->stage, part);

	if (!values)
		return error_malformed(err, "the stage has no such weights just now");
	memcpy(values, part->values, part->count * sizeof(*values));
	shard->stage->changed = true;
	return 0;
}

const struct shard_op stage_write_op = {
	.name = "stage_write", .request = &write_type, .run = write_values, .state = SHARD_DELIVERED
};

static int read_values(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct stage_values *part = request;
	struct stage_output *output = result;

	output->values = find_values(shard->stage, part);
	output->count = part->count;
	return output->values ? 0 : error_malformed(err, "the stage has no such weights just now");
}

const struct shard_op stage_read_op = {
	.name = "stage_read",
	.request = &read_type,
	.result = &output_type,
	.run = read_values,
	.state = SHARD_DELIVERED,
};

static int forward(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct stage_pass *pass = request;
	struct stage_output *output = result;
	struct stage *stage = shard->stage;
	size_t count;
	int ret;

	if (!stage || pass->slot >= stage->settings.slots || stage->counts[pass->slot])
		return error_malformed(err, "a pass is out of turn");
	count = pass->count / stage->input_size;
	if (!count || count > (size_t)stage->settings.micro_batch ||
	    pass->count % stage->input_size ||
	    pass->minibatch.count != (stage_has_head(&stage->settings) ? count : 0))
		return error_malformed(err, "the inputs of a pass are not as agreed");
	output->count = count * stage->output_size;
	output->values = bytes_extend(&shard->packed, output->count * sizeof(float));
	if (!output->values)
		return error_memory(err);
	ret = stage_forward(stage, pass->slot, output->values, pass->values, (int)count, err);
	if (ret || !stage_has_head(&stage->settings))
		return ret;
	return stage_score(stage, output->values, pass->minibatch, &output->loss, err);
}

const struct shard_op stage_forward_op = {
	.name = "stage_forward",
	.request = &pass_type,
	.result = &output_type,
	.run = forward,
	.state = SHARD_DELIVERED,
};

static int backward(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct stage_pass *pass = request;
	struct stage_output *output = result;
	struct stage *stage = shard->stage;

	if (!stage || pass->slot >= stage->settings.slots || !stage->counts[pass->slot])
		return error_malformed(err, "a pass is out of turn");
	if (pass->count != stage->counts[pass->slot] * stage->output_size)
		return error_malformed(err, "the gradients of a pass are not as agreed");
	if (stage->settings.follows_another) {
		output->count = stage->counts[pass->slot] * stage->input_size;
		output->values = bytes_extend(&shard->packed, output->count * sizeof(float));
		if (!output->values)
			return error_memory(err);
	}
	return stage_backward(stage, pass->slot, output->values, pass->values, err);
}

const struct shard_op stage_backward_op = {
	.name = "stage_backward",
	.request = &pass_type,
	.result = &output_type,
	.run = backward,
	.state = SHARD_DELIVERED,
};

static int apply(struct shard *shard, const void *request, void *result, struct error *err)
{
	uint64_t step = ((const struct stage_step *)request)->step;
	struct stage *stage = shard->stage;

	if (!is_idle(stage) || !stage->gradients || step >= stage->settings.hyperparameters.steps)
		return error_malformed(err, "a step is out of turn");
	return stage_apply(stage, step, err);
}

const struct shard_op stage_apply_op = {
	.name = "stage_apply", .request = &step_type, .run = apply, .state = SHARD_DELIVERED
};
