// SPDX-License-Identifier: MIT
/*
 * Runs the backward engine on the blocks from FROM up to TO. Data is raw float32, NHWC.
 *
 *   gradients pass MODEL FROM TO COUNT
 *	reads COUNT inputs and then the gradients of their outputs; writes the outputs, the
 *	inputs' gradients, and each tensor's gradient; lists the tensors on standard error
 *   gradients steps MODEL FROM TO COUNT THREADS SHARE [FOLDER]
 *	gives the activations SHARE of the memory that keeping all would take, and for each line
 *	that it reads, times a training step on seeded data and answers in JSON
 *
 * A block that the model does not have stands for its end.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "engine/backward/backprop.h"
#include "model/model.h"
#include "tests/support/scratch.h"

struct trial {
	const struct graph *graph;
	struct backprop_settings settings;
	struct backprop *backprop;
	size_t in_size, out_size, weight_count;
	float *in, *out, *in_gradient, *out_gradient, *weights, *gradients;
};

static float *allocate(size_t count)
{
	float *values = calloc(count + 1, sizeof(*values));

	require(values);
	return values;
}

static int trial_start(struct trial *trial, struct error *err)
{
	struct block_range range = trial->settings.range;
	int ret = backprop_create(&trial->backprop, trial->graph, &trial->settings, err);

	if (ret)
		return ret;
	trial->in_size = trial->settings.batch * shape_size(graph_input_shape(trial->graph, range));
	trial->out_size =
		trial->settings.batch * shape_size(graph_output_shape(trial->graph, range));
	trial->weight_count = graph_parameter_count(trial->graph, range);
	trial->in = allocate(trial->in_size);
	trial->in_gradient = trial->settings.input_gradient ? allocate(trial->in_size) : NULL;
	trial->out = allocate(trial->out_size);
	trial->out_gradient = allocate(trial->out_size);
	trial->weights = allocate(trial->weight_count);
	trial->gradients = allocate(trial->weight_count);
	return graph_load_parameters(trial->graph, range, trial->weights, err);
}

static void trial_release(struct trial *trial)
{
	backprop_destroy(trial->backprop);
	free(trial->in);
	free(trial->in_gradient);
	free(trial->out);
	free(trial->out_gradient);
	free(trial->weights);
	free(trial->gradients);
}

static int trial_step(const struct trial *trial, struct error *err)
{
	int ret;

	memset(trial->gradients, 0, trial->weight_count * sizeof(float));
	ret = backprop_set_weights(trial->backprop, trial->weights, err);
	if (ret)
		return ret;
	ret = backprop_forward(trial->backprop, 0, trial->out, trial->in, trial->settings.batch,
			       err);
	if (ret)
		return ret;
	return backprop_backward(trial->backprop, 0, trial->gradients, trial->in_gradient,
				 trial->out_gradient, err);
}

static int run_pass(struct trial *trial, struct error *err)
{
	const struct tensor *tensor;
	int ret, cursor = 0;

	trial->settings.input_gradient = true;
	ret = trial_start(trial, err);
	if (ret)
		return ret;
	require(fread(trial->in, sizeof(float), trial->in_size, stdin) == trial->in_size);
	require(fread(trial->out_gradient, sizeof(float), trial->out_size, stdin) ==
		trial->out_size);
	ret = trial_step(trial, err);
	fwrite(trial->out, sizeof(float), trial->out_size, stdout);
	fwrite(trial->in_gradient, sizeof(float), trial->in_size, stdout);
	fwrite(trial->gradients, sizeof(float), trial->weight_count, stdout);
	while ((tensor = graph_next_parameter(trial->graph, trial->settings.range, &cursor)))
		fprintf(stderr, "%zu %s\n", tensor->count, tensor->name);
	return ret;
}

static int limit_memory(struct trial *trial, double share, struct error *err)
{
	struct backprop_budget budget;
	struct backprop *unlimited;
	int ret = backprop_create(&unlimited, trial->graph, &trial->settings, err);

	if (ret)
		return ret;
	budget = backprop_budget(unlimited);
	trial->settings.memory =
		budget.other_bytes + (size_t)(share * (double)budget.activation_bytes);
	backprop_destroy(unlimited);
	return 0;
}

static void report_step(const struct trial *trial, double seconds)
{
	struct backprop_budget budget = backprop_budget(trial->backprop);
	unsigned long long hash =
		XXH3_64bits(trial->gradients, trial->weight_count * sizeof(float));

	printf("{\"seconds\": %f, \"gradients\": \"%llx\", ", seconds, hash);
	printf("\"kept\": %d, \"recomputed\": %d, \"spilled\": %d, ", budget.kept,
	       budget.recomputed, budget.spilled);
	printf("\"activation_bytes\": %zu, \"other_bytes\": %zu, \"disk_bytes\": %zu}\n",
	       budget.activation_bytes, budget.other_bytes, budget.disk_bytes);
	fflush(stdout);
}

static int run_steps(struct trial *trial, double share, struct error *err)
{
	int ret = limit_memory(trial, share, err);

	if (!ret)
		ret = trial_start(trial, err);
	for (size_t i = 0; !ret && i < trial->in_size; i++)
		trial->in[i] = (float)drand48();
	for (size_t i = 0; !ret && i < trial->out_size; i++)
		trial->out_gradient[i] = (float)drand48() - 0.5f;
	while (!ret && getchar() == '\n') {
		double start = clock_seconds();

		ret = trial_step(trial, err);
		if (!ret)
			report_step(trial, clock_seconds() - start);
	}
	return ret;
}

static int find_block(const struct graph *graph, const char *name)
{
	int block = graph_find_block(graph, name);

	return block < 0 ? graph->block_count : block;
}

int main(int argc, char **argv)
{
	bool timed = argc >= 8 && !strcmp(argv[1], "steps");
	struct thread_pool pool = { .threads = timed ? atoi(argv[6]) : 2 };
	struct trial trial = { 0 };
	struct model *model;
	struct error err;
	int ret;

	if (!timed && (argc != 6 || strcmp(argv[1], "pass") != 0))
		return 2;
	ret = model_open(&model, argv[2], FIT_DEFAULT, NULL, &err);
	if (!ret) {
		trial.graph = &model->graph;
		trial.settings = (struct backprop_settings){
			.range = { .first = find_block(trial.graph, argv[3]),
				   .end = find_block(trial.graph, argv[4]) },
			.batch = atoi(argv[5]),
			.slots = 1,
			.folder = timed ? argv[8] : NULL,
			.pool = &pool,
		};
		ret = timed ? run_steps(&trial, atof(argv[7]), &err) : run_pass(&trial, &err);
	}
	trial_release(&trial);
	model_close(model);
	if (ret)
		fprintf(stderr, "%s\n", err.message);
	return !!ret;
}
