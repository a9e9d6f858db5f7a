// SPDX-License-Identifier: MIT
#include "train/finetune/stage.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/huge_pages.h"
#include "engine/cpu/matrix.h"
#include "kernels/cpu/optimizers.h"
#include "kernels/cpu/vector.h"
#include "train/linear/loss.h"

#define APPLIED_AT_ONCE ((size_t)1 << 17)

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
	return settings->duty == STAGE_OBSERVES ?
		1 :
		hyperparameters_array_count(&settings->hyperparameters);
}

/* Its arrays; and a micro-batch's inputs and outputs, as they arrive and as they leave. */
static size_t own_memory(const struct stage_settings *settings)
{
	static const int more_arrays[STAGE_DUTY_COUNT] = { 1, 2, 2, 0 };
	size_t ends = shape_size(graph_input_shape(settings->graph, settings->range)) +
		output_size(settings);

	return ((array_count(settings) + more_arrays[settings->duty]) * stage_size(settings) +
		2 * ends * settings->micro_batch) *
		sizeof(float);
}

static struct backprop_settings pass_settings(const struct stage_settings *settings)
{
	return (struct backprop_settings){
		.range = settings->range,
		.batch = settings->micro_batch,
		.slots = settings->slots,
		.input_gradient = settings->follows_another || settings->duty == STAGE_OBSERVES,
		.memory = settings->memory - own_memory(settings),
		.folder = settings->folder,
		.pool = settings->pool,
	};
}

size_t stage_least_memory(const struct stage_settings *settings)
{
	struct backprop_settings passes = pass_settings(settings);

	return own_memory(settings) +
		(settings->duty == STAGE_FOLLOWS ? 0 :
						   backprop_least_memory(settings->graph, &passes));
}

struct listing {
	struct parameter_group *parameter_groups;
	size_t count, at;
	bool failed;
};

/* A vector has no @rows. */
static void list_parameter_group(struct listing *listing, size_t size, size_t rows)
{
	struct parameter_group *parameter_group =
		size ? array_append(listing->parameter_groups, listing->count) : NULL;

	if (parameter_group)
		*parameter_group = (struct parameter_group){ .at = listing->at,
							     .rows = rows ?: 1,
							     .columns = size / (rows ?: 1),
							     .is_matrix = rows };
	listing->failed |= size && !parameter_group;
	listing->at += size;
}

int stage_list_parameter_groups(const struct stage_settings *settings,
				struct parameter_group **parameter_groups, size_t *count,
				struct error *err)
{
	const struct graph *graph = settings->graph;
	size_t classes = settings->hyperparameters.class_count;
	struct listing listing = { 0 };

	for (const struct node *node = graph->nodes + graph->blocks[settings->range.first].first;
	     node < graph->nodes + graph->blocks[settings->range.end - 1].end; node++) {
		bool filters = node->op == OP_CONVOLUTION || node->op == OP_LINEAR;

		list_parameter_group(&listing, node->parameters[PARAMETER_WEIGHT].count,
				     filters ? node->shape.channels : 0);
		list_parameter_group(&listing, node->parameters[PARAMETER_BIAS].count, 0);
	}
	if (stage_has_head(settings)) {
		list_parameter_group(&listing, classes * output_size(settings), classes);
		list_parameter_group(&listing, classes, 0);
	}
	*parameter_groups = listing.parameter_groups;
	*count = listing.count;
	return listing.failed ? error_memory(err) : 0;
}

static int allocate(struct stage *stage, struct error *err)
{
	const struct stage_settings *settings = &stage->settings;
	bool failed = false;

	for (int i = 0; i < array_count(settings); i++) {
		stage->arrays[i] = pages_map(stage->size * sizeof(float));
		failed |= !stage->arrays[i];
	}
	if (settings->duty != STAGE_OBSERVES) {
		stage->gradients = pages_map(stage->size * sizeof(float));
		failed |= !stage->gradients;
	}
	stage->counts = calloc(settings->slots, sizeof(*stage->counts));
	return failed || !stage->counts ? error_memory(err) : 0;
}

int stage_create(struct stage **result, const struct stage_settings *settings, struct error *err)
{
	struct backprop_settings passes = pass_settings(settings);
	size_t least = stage_least_memory(settings);
	struct stage *stage = malloc(sizeof(*stage));
	const struct graph *graph = settings->graph;
	int ret;

	*result = stage;
	if (!stage)
		return error_memory(err);
	*stage =
		(struct stage){ .settings = *settings,
				.input_size = shape_size(graph_input_shape(graph, settings->range)),
				.output_size = output_size(settings),
				.size = stage_size(settings),
				.changed = true };
	if (least > settings->memory)
		return error_set(err, ERROR_OVER_BUDGET,
				 "the blocks from %s to %s need %zuM, and --memory allows %zuM",
				 graph->blocks[settings->range.first].name,
				 graph->blocks[settings->range.end - 1].name,
				 DIV_ROUND_UP(least, MIB), settings->memory / MIB);
	ret = allocate(stage, err);
	if (!ret)
		ret = stage_list_parameter_groups(settings, &stage->parameter_groups,
						  &stage->parameter_group_count, err);
	if (!ret)
		ret = graph_load_parameters(graph, settings->range, stage->arrays[0], err);
	if (ret || settings->duty == STAGE_FOLLOWS)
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
	free(stage->parameter_groups);
	free(stage->counts);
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

/* Turn the logits into their gradient. */
static double lose(float *values, const struct examples *minibatch, const float *bias)
{
	size_t classes = minibatch->head.class_count;
	double loss = 0;

	for (const struct example *example = minibatch->items;
	     example < minibatch->items + minibatch->count; example++, values += classes) {
		cpu_add_scaled(values, bias, 1, classes);
		loss += loss_of_example(minibatch, example, values, 0);
		/* Products with denormal numbers are very slow. */
		for (size_t c = 0; c < classes; c++)
			values[c] = fabsf(values[c]) < 1e-12f ? 0 : values[c] * example->weight;
	}
	return loss;
}

int stage_score(struct stage *stage, float *features, const struct examples *minibatch,
		double *loss, struct error *err)
{
	int classes = (int)minibatch->head.class_count, width = (int)stage->output_size;
	size_t biases = stage->size - classes, at = biases - (size_t)classes * width;
	float *errors = malloc(minibatch->count * classes * sizeof(*errors));
	const float *weights = stage->arrays[0] + at;
	int count = (int)minibatch->count, ret;
	struct matrix rows = {
		.values = features, .rows = count, .columns = width, .stride = width
	};

	if (!errors)
		return error_memory(err);
	ret = matrix_multiply(errors, classes, false, 1, rows,
			      (struct matrix){ .values = weights,
					       .rows = width,
					       .columns = classes,
					       .stride = width,
					       .transposed = true },
			      err);
	if (!ret)
		*loss += lose(errors, minibatch, stage->arrays[0] + biases);
	if (!ret && stage->gradients) {
		for (size_t i = 0; i < minibatch->count; i++)
			cpu_add_scaled(stage->gradients + biases, errors + i * classes, 1, classes);
		ret = matrix_multiply(stage->gradients + at, width, true, 1,
				      (struct matrix){ .values = errors,
						       .rows = classes,
						       .columns = count,
						       .stride = classes,
						       .transposed = true },
				      rows, err);
	}
	if (!ret)
		ret = matrix_multiply(features, width, false, 1,
				      (struct matrix){ .values = errors,
						       .rows = count,
						       .columns = classes,
						       .stride = classes },
				      (struct matrix){ .values = weights,
						       .rows = classes,
						       .columns = width,
						       .stride = width },
				      err);
	free(errors);
	if (!ret && !(isfinite(*loss) && cpu_all_finite(features, minibatch->count * width)))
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

struct application {
	struct stage *stage;
	uint64_t step;
};

static int apply_piece(void *context, size_t index, int thread, struct error *err)
{
	const struct application *application = context;
	const struct stage *stage = application->stage;
	const struct hyperparameters *hyperparameters = &stage->settings.hyperparameters;
	double rate = hyperparameters_rate(hyperparameters, application->step);
	float *const *arrays = stage->arrays;

	for (const struct parameter_group *parameter_group = stage->parameter_groups;
	     parameter_group < stage->parameter_groups + stage->parameter_group_count;
	     parameter_group++) {
		size_t at = MAX(parameter_group->at, index * APPLIED_AT_ONCE);
		size_t end =
			MIN(parameter_group->at + parameter_group->rows * parameter_group->columns,
			    (index + 1) * APPLIED_AT_ONCE);
		double decay = parameter_group->is_matrix ? hyperparameters->weight_decay : 0;

		if (at >= end)
			continue;
		if (hyperparameters->optimizer == OPTIMIZER_ADAMW)
			cpu_adamw(arrays[0] + at, stage->gradients + at, arrays[1] + at,
				  arrays[2] + at, end - at, rate, decay, application->step);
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
			       apply_piece, &(struct application){ .stage = stage, .step = step },
			       err);
}
