// SPDX-License-Identifier: MIT
#include "train/options/recipe.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/photo.h"
#include "base/thread.h"
#include "kernels/cpu/vector.h"

#define SGD_RATE 1e-3
#define ADAMW_RATE (1.0 / 200) /* of the weights' size, which differs tenfold between models */

static const struct struct_field recipe_fields[] = {
	FIELD_TEXT(struct recipe, split, .optional = true),
	FIELD_INT(struct recipe, coding, 0, CODING_COUNT - 1),
	FIELD_INT(struct recipe, optimizer, 0, OPTIMIZER_COUNT - 1),
	FIELD_INT(struct recipe, schedule, 0, SCHEDULE_COUNT - 1),
	FIELD_INT(struct recipe, epochs, 1, EPOCH_LIMIT),
	FIELD_INT(struct recipe, batch, 1, BATCH_LIMIT),
	FIELD_FLOAT(struct recipe, weight_decay, 0, 1),
	FIELD_FLOAT(struct recipe, learning_rate, 0, 1),
	FIELD_INT(struct recipe, steps, 0, STEP_LIMIT),
	FIELD_INT(struct recipe, micro_batch, 0, BATCH_LIMIT),
	FIELD_INT(struct recipe, stages, 0, STAGE_LIMIT),
	FIELD_INT(struct recipe, checkpoint_steps, 0, STEP_LIMIT),
	FIELD_INT(struct recipe, memory, 0, INT64_MAX),
};
const struct struct_type recipe_type = STRUCT_TYPE(struct recipe, recipe_fields);

static const struct struct_field hyperparameter_fields[] = {
	FIELD_INT(struct hyperparameters, class_count, 1, CLASS_LIMIT),
	FIELD_INT(struct hyperparameters, independent, 0, 1),
	FIELD_INT(struct hyperparameters, optimizer, 0, OPTIMIZER_COUNT - 1),
	FIELD_INT(struct hyperparameters, batch, 1, BATCH_LIMIT),
	FIELD_RAW(struct hyperparameters, seed),
	FIELD_FLOAT(struct hyperparameters, learning_rate, 0, 1),
	FIELD_FLOAT(struct hyperparameters, weight_decay, 0, 1),
	FIELD_INT(struct hyperparameters, steps, 1, STEP_LIMIT),
};
const struct struct_type hyperparameters_type =
	STRUCT_TYPE(struct hyperparameters, hyperparameter_fields);

int layout_slots(const struct layout *layout, const struct recipe *recipe, int stage)
{
	int all = (int)DIV_ROUND_UP(recipe->batch, layout->micro_batch);

	if (recipe->schedule == SCHEDULE_GPIPE && layout->stage_count > 1)
		return all;
	return MIN(layout->stage_count - stage, all);
}

struct hyperparameters recipe_hyperparameters(const struct recipe *recipe, size_t class_count,
					      size_t examples)
{
	return (struct hyperparameters){
		.class_count = class_count,
		.optimizer = recipe->optimizer,
		.batch = recipe->batch,
		.learning_rate = recipe->learning_rate,
		.weight_decay = recipe->weight_decay,
		.steps = (uint64_t)recipe->steps ?:
			recipe->epochs * DIV_ROUND_UP(MAX(examples, 1), recipe->batch),
	};
}

/* To one digit, so that it is easy to state again. */
int hyperparameters_choose_rate(struct hyperparameters *hyperparameters, const struct graph *graph,
				struct block_range range, struct error *err)
{
	double squares = 0, count = 0, rate;
	const struct tensor *tensor;
	int cursor = 0, ret = 0;
	char digits[32];

	while (!ret && (tensor = graph_next_parameter(graph, range, &cursor))) {
		float *values;

		ret = tensor_load(tensor, &values, err);
		squares += ret ? 0 : pow(cpu_length(values, tensor->count), 2);
		count += (double)tensor->count;
		free(values);
	}
	rate = hyperparameters->optimizer == OPTIMIZER_SGD ? SGD_RATE :
							     ADAMW_RATE * sqrt(squares / count);
	snprintf(digits, sizeof(digits), "%.0e", fmin(fmax(rate, 1e-5), 1e-2));
	hyperparameters->learning_rate = strtod(digits, NULL);
	return ret;
}

double hyperparameters_rate(const struct hyperparameters *hyperparameters, uint64_t step)
{
	uint64_t rising = hyperparameters->steps / 10;

	if (step < rising)
		return hyperparameters->learning_rate * (double)(step + 1) / (double)rising;
	return hyperparameters->learning_rate / 2 *
		(1 +
		 cos(M_PI * (double)(step - rising) / (double)(hyperparameters->steps - rising)));
}

size_t recipe_memory(int64_t wanted)
{
	return (size_t)wanted ?: thread_memory_size() / 2;
}
