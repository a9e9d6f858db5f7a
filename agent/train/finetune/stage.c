// SPDX-License-Identifier: MIT
#include "train/finetune/stage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/huge_pages.h"
#include "engine/cpu/matrix.h"
#include "kernels/cpu/optimizers.h"
#include "kernels/cpu/vector.h"
#include "train/linear/loss.h"

#define APPLIED_AT_ONCE ((size_t)1 << 17)

/* A network's filters have far more to spare than a head has. */
#define POWER_SGD_RATIO 128

static size_t output_size(const struct stage_settings *settings)
{
	return shape_size(graph_output_shape(settings->graph, settings->range));
}

size_t stage_size(const struct stage_settings *settings)
{
	size_t head = settings->hyperparameters.class_count * (output_size(settings) + 1);

	return graph_parameter_count(settings->graph, settings->range) +
		(stage_has_head(settings) ? head : 0);
}

static int array_count(const struct stage_settings *settings)
{
	if (settings->role == STAGE_OBSERVER)
		return 1;
	return hyperparameters_array_count(&settings->hyperparameters);
}

/* Its arrays; and a micro-batch's inputs and outputs, as they arrive and as they leave. */
static size_t own_memory(const struct stage_settings *settings)
{
	/* The gradients, and what their compression has left out. */
	static const int more_arrays[STAGE_ROLE_COUNT] = {
		[STAGE_TRAINER] = 1, [STAGE_REPLICA] = 2, [STAGE_REDUCER] = 2
	};
	size_t ends = shape_size(graph_input_shape(settings->graph, settings->range)) +
		output_size(settings);

	return ((array_count(settings) + more_arrays[settings->role]) * stage_size(settings) +
		2 * ends * settings->micro_batch) *
		sizeof(float);
}

static struct backprop_settings pass_settings(const struct stage_settings *settings)
{
	return (struct backprop_settings){
		.range = settings->range,
		.batch = settings->micro_batch,
		.slots = settings->slots,
		.input_gradient = settings->follows_another || settings->role == STAGE_OBSERVER,
		.memory = settings->memory - own_memory(settings),
		.folder = settings->folder,
		.pool = settings->pool,
	};
}

size_t stage_least_memory(const struct stage_settings *settings)
{
	struct backprop_settings passes = pass_settings(settings);

	if (settings->role == STAGE_REDUCER)
		return own_memory(settings);
	return own_memory(settings) + backprop_least_memory(settings->graph, &passes);
}

/* @rows is 0 for a vector. The groups have room already. */
static void add_group(struct stage *stage, size_t size, size_t rows)
{
	const struct stage_settings *settings = &stage->settings;
	size_t index = stage->group_count;
	struct parameter_group *group = &stage->groups[index];
	struct compress_format format = {
		.compression = rows ? settings->compression : COMPRESSION_NONE,
		.rows = MAX(rows, 1),
		.columns = size / MAX(rows, 1),
		.ratio = POWER_SGD_RATIO,
	};

	if (!size)
		return;
	stage->group_count++;
	group->first = index ? group[-1].first + group[-1].size : 0;
	group->size = size;
	group->is_matrix = rows;
	if (settings->role != STAGE_REPLICA && settings->role != STAGE_REDUCER)
		return;
	group->offset = stage->message_size;
	stage->message_size += compress_size(format);
	compressor_init(&group->compressor, format, settings->seed + (index << 40), &stage->memory);
}

static int allocate(struct stage *stage, struct error *err)
{
	const struct stage_settings *settings = &stage->settings;
	const struct graph *graph = settings->graph;
	int first = graph->blocks[settings->range.first].first;
	int end = graph->blocks[settings->range.end - 1].end;
	size_t classes = settings->hyperparameters.class_count;
	bool failed = false;

	for (int i = 0; i < array_count(settings); i++) {
		stage->arrays[i] = pages_map(stage->size * sizeof(float));
		failed |= !stage->arrays[i];
	}
	if (settings->role != STAGE_OBSERVER) {
		stage->gradients = pages_map(stage->size * sizeof(float));
		failed |= !stage->gradients;
	}
	stage->counts = pool_calloc(&stage->memory, settings->slots, sizeof(*stage->counts));
	stage->groups = pool_calloc(&stage->memory, end - first + 1, 2 * sizeof(*stage->groups));
	if (failed || stage->memory.failed)
		return error_memory(err);

	for (const struct node *node = graph->nodes + first; node < graph->nodes + end; node++) {
		bool filters = node->op == OP_CONVOLUTION || node->op == OP_LINEAR;

		add_group(stage, node->parameters[PARAMETER_WEIGHT].count,
			  filters ? node->shape.channels : 0);
		add_group(stage, node->parameters[PARAMETER_BIAS].count, 0);
	}
	if (stage_has_head(settings)) {
		add_group(stage, classes * stage->output_size, classes);
		add_group(stage, classes, 0);
	}
	return stage->memory.failed ? error_memory(err) : 0;
}

int stage_create(struct stage **result, const struct stage_settings *settings, struct error *err)
{
	struct backprop_settings passes = pass_settings(settings);
	size_t least = stage_least_memory(settings);
	struct stage *stage = calloc(1, sizeof(*stage));
	const struct graph *graph = settings->graph;
	int ret;

	*result = stage;
	if (!stage)
		return error_memory(err);
	stage->settings = *settings;
	stage->input_size = shape_size(graph_input_shape(graph, settings->range));
	stage->output_size = output_size(settings);
	stage->size = stage_size(settings);
	stage->changed = true;
	if (least > settings->memory)
		return error_set(err, ERROR_OVER_BUDGET,
				 "the blocks from %s to %s need %zuM, and --memory allows %zuM",
				 graph->blocks[settings->range.first].name,
				 graph->blocks[settings->range.end - 1].name,
				 DIV_ROUND_UP(least, MIB), settings->memory / MIB);
	ret = allocate(stage, err);
	if (!ret)
		ret = graph_load_parameters(graph, settings->range, stage->arrays[0], err);
	if (ret || settings->role == STAGE_REDUCER)
		return ret;
	return backprop_create(&stage->backprop, graph, &passes, err);
}

void stage_destroy(struct stage *stage)
{
	if (!stage)
		return;
	backprop_destroy(stage->backprop);
	for (size_t i = 0; i < ARRAY_SIZE(stage->arrays); i++)
		pages_unmap(stage->arrays[i], stage->size * sizeof(float));
	pages_unmap(stage->gradients, stage->size * sizeof(float));
	pool_release(&stage->memory);
	free(stage);
}

int stage_forward(struct stage *stage, int slot, float *out, const float *in, int count,
		  struct error *err)
{
	int ret = stage->changed ? backprop_set_weights(stage->backprop, stage->arrays[0], err) : 0;

	stage->changed = ret;
	if (!ret)
		ret = backprop_forward(stage->backprop, slot, out, in, count, err);
	if (ret)
		return ret;
	stage->counts[slot] = count;
	return cpu_all_finite(out, count * stage->output_size) ? 0 : error_diverged(err);
}

/* Add the example's loss to *@loss, and turn its logits into their weighted gradient. */
static int score_example(const struct hyperparameters *hyperparameters,
			 const struct minibatch_item *item, float *logits, double *loss,
			 struct error *err)
{
	struct example example = { .weight = item->weight, .target_count = item->target_count };
	struct examples examples = { .targets = (struct target *)item->targets };
	bool valid = item->target_count;

	examples.head.class_count = hyperparameters->class_count;
	examples.head.independent = hyperparameters->independent;
	for (size_t i = 0; i < item->target_count; i++) {
		valid &= item->targets[i].class < hyperparameters->class_count &&
			(!i || item->targets[i].class > item->targets[i - 1].class);
		example.positives += !item->targets[i].negative;
	}
	if (!valid)
		return error_malformed(err, "an example has no label, or one that does not exist");
	*loss += loss_of_example(&examples, &example, logits, 0);

	/* Products with denormal numbers are very slow. */
	for (size_t c = 0; c < hyperparameters->class_count; c++)
		logits[c] = fabsf(logits[c]) < 1e-12f ? 0 : logits[c] * item->weight;
	return 0;
}

int stage_score(struct stage *stage, float *features, struct minibatch minibatch, double *loss,
		struct error *err)
{
	const struct hyperparameters *hyperparameters = &stage->settings.hyperparameters;
	int classes = (int)hyperparameters->class_count, width = (int)stage->output_size;
	size_t biases = stage->size - classes, at = biases - (size_t)classes * width;
	float *errors = malloc(minibatch.count * classes * sizeof(*errors));
	const float *weights = stage->arrays[0] + at;
	int count = (int)minibatch.count, ret;

	if (!errors)
		return error_memory(err);
	ret = matrix_multiply(errors, classes, false, 1, matrix_dense(features, count, width),
			      matrix_transposed(weights, width, classes), err);
	for (size_t i = 0; !ret && i < minibatch.count; i++) {
		float *row = errors + i * classes;

		cpu_add_scaled(row, stage->arrays[0] + biases, 1, classes);
		ret = score_example(hyperparameters, &minibatch.items[i], row, loss, err);
		if (stage->gradients)
			cpu_add_scaled(stage->gradients + biases, row, 1, classes);
	}
	if (!ret && stage->gradients)
		ret = matrix_multiply(stage->gradients + at, width, true, 1,
				      matrix_transposed(errors, classes, count),
				      matrix_dense(features, count, width), err);
	if (!ret)
		ret = matrix_multiply(features, width, false, 1,
				      matrix_dense(errors, count, classes),
				      matrix_dense(weights, classes, width), err);
	free(errors);
	if (!ret && !(isfinite(*loss) && cpu_all_finite(features, minibatch.count * width)))
		return error_diverged(err);
	return ret;
}

int stage_backward(struct stage *stage, int slot, float *in_gradient, const float *out_gradient,
		   struct error *err)
{
	size_t size = stage->counts[slot] * stage->input_size;
	int ret = backprop_backward(stage->backprop, slot, stage->gradients, in_gradient,
				    out_gradient, err);

	stage->counts[slot] = 0;
	return ret || !in_gradient || cpu_all_finite(in_gradient, size) ? ret : error_diverged(err);
}

/* Each group is compressed by itself, with error feedback. */
struct gradient_message {
	struct stage *stage;
	uint8_t *data;
};

static int send_group(void *context, size_t index, int thread, struct error *err)
{
	const struct gradient_message *message = context;
	struct parameter_group *group = &message->stage->groups[index];
	float *gradients = message->stage->gradients + group->first;
	struct bytes part = { 0 };
	int ret;

	cpu_add_scaled(group->compressor.pending, gradients, 1, group->size);
	memset(gradients, 0, group->size * sizeof(*gradients));
	ret = compressor_send(&group->compressor, &part, err);
	if (!ret)
		memcpy(message->data + group->offset, part.data, part.size);
	bytes_release(&part);
	return ret == -ERANGE ? error_diverged(err) : ret;
}

int stage_send_gradients(struct stage *stage, struct bytes *out, struct error *err)
{
	struct gradient_message message = { .stage = stage,
					    .data = bytes_extend(out, stage->message_size) };

	if (!message.data)
		return error_memory(err);
	return thread_pool_run(stage->settings.pool, stage->group_count, send_group, &message, err);
}

static int receive_group(void *context, size_t index, int thread, struct error *err)
{
	const struct gradient_message *message = context;
	const struct parameter_group *group = &message->stage->groups[index];
	struct compress_format format = group->compressor.format;
	struct slice part = { .data = message->data + group->offset,
			      .size = compress_size(format) };

	return compress_add(message->stage->gradients + group->first, format, part, err);
}

int stage_add_gradients(struct stage *stage, struct slice in, struct error *err)
{
	struct gradient_message message = { .stage = stage, .data = (uint8_t *)in.data };

	if (in.size != stage->message_size)
		return error_malformed(err, "the gradients have the wrong size");
	return thread_pool_run(stage->settings.pool, stage->group_count, receive_group, &message,
			       err);
}

struct optimizer_step {
	struct stage *stage;
	uint64_t step;
};

static int apply_piece(void *context, size_t index, int thread, struct error *err)
{
	const struct optimizer_step *optimizer_step = context;
	const struct stage *stage = optimizer_step->stage;
	const struct hyperparameters *hyperparameters = &stage->settings.hyperparameters;
	double rate = hyperparameters_rate(hyperparameters, optimizer_step->step);
	float *const *arrays = stage->arrays;

	for (const struct parameter_group *group = stage->groups;
	     group < stage->groups + stage->group_count; group++) {
		size_t at = MAX(group->first, index * APPLIED_AT_ONCE);
		size_t end = MIN(group->first + group->size, (index + 1) * APPLIED_AT_ONCE);
		double decay = group->is_matrix ? hyperparameters->weight_decay : 0;

		if (at >= end)
			continue;
		if (hyperparameters->optimizer == OPTIMIZER_ADAMW)
			cpu_adamw(arrays[0] + at, stage->gradients + at, arrays[1] + at,
				  arrays[2] + at, end - at, rate, decay, optimizer_step->step);
		else
			cpu_sgd(arrays[0] + at, stage->gradients + at, arrays[1] + at, end - at,
				rate, decay);
		if (!cpu_all_finite(arrays[0] + at, end - at) ||
		    !cpu_all_finite(arrays[hyperparameters_array_count(hyperparameters) - 1] + at,
				    end - at))
			return error_diverged(err);
	}
	return 0;
}

int stage_apply(struct stage *stage, uint64_t step, struct error *err)
{
	stage->changed = true;
	return thread_pool_run(stage->settings.pool, DIV_ROUND_UP(stage->size, APPLIED_AT_ONCE),
			       apply_piece,
			       &(struct optimizer_step){ .stage = stage, .step = step }, err);
}
