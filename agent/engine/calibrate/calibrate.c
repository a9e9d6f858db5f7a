// SPDX-License-Identifier: MIT
#include "engine/calibrate/calibrate.h"

#include <math.h>
#include <stdlib.h>

#include "base/macros.h"
#include "engine/int8/assign_steps.h"
#include "engine/calibrate/observe_ranges.h"
#include "kernels/cpu/vector.h"

#define SENSITIVITY_PHOTOS 4

/*
 * A filter that could run in int8. A loss is 1 minus the cosine between int8 and fp32 features. The
 * losses of several filters nearly add up.
 */
struct candidate {
	int step, node;
	double operations;
	float losses[SENSITIVITY_PHOTOS]; /* with it alone in int8 */
	double loss;
};

struct fitting {
	struct int8_calibration *calibration;
	const struct int8_sample *sample;
	const struct thread_pool *pool;
	struct block_range range;
	size_t input_size, feature_count;
	struct engine *exact; /* made while nothing runs in int8 yet */
	struct engine *quantised;
	struct candidate *candidates; /* at first in the order of their steps */
	size_t count, kept; /* the first @kept stay in fp32 */
};

static const float *compared_input(const struct fitting *fitting, size_t index)
{
	return fitting->sample->inputs +
		(fitting->sample->first_compared + index) * fitting->input_size;
}

static float loss_of(const struct fitting *fitting, const float *features, size_t index)
{
	size_t count = fitting->feature_count;
	const float *exact = fitting->sample->exact + index * count;
	float cosine = cpu_dot(features, exact, count) / cpu_length(features, count) /
		cpu_length(exact, count);

	return cosine >= -1 ? fmaxf(1 - cosine, 0) : 2;
}

/* Compute one thread's part of the features: in int8 if that engine exists, and else in fp32. */
static int compute_features(void *context, size_t share, int thread, struct error *err)
{
	const struct fitting *fitting = context;
	float *features = fitting->quantised ? fitting->sample->quantised : fitting->sample->exact;
	const struct thread_pool *pool = fitting->pool;
	struct runner *runner;
	int ret = runner_create(&runner, fitting->quantised ?: fitting->exact, err);

	for (size_t i = share; !ret && i < fitting->sample->compared; i += pool->threads)
		ret = runner_run(runner, features + i * fitting->feature_count,
				 compared_input(fitting, i), 1, err);
	runner_destroy(runner);
	return ret;
}

static int measure(struct fitting *fitting, double *loss, struct error *err)
{
	const struct int8_sample *sample = fitting->sample;
	int ret;

	for (size_t i = 0; i < fitting->count; i++)
		fitting->calibration->nodes[fitting->candidates[i].node].quantised =
			i >= fitting->kept;
	ret = engine_create_int8(&fitting->quantised, fitting->calibration, fitting->range, false,
				 err);
	if (!ret)
		ret = thread_pool_run(fitting->pool, fitting->pool->threads, compute_features,
				      fitting, err);
	engine_destroy(fitting->quantised);
	*loss = 0;
	for (size_t i = 0; !ret && i < sample->compared; i++)
		*loss += loss_of(fitting, sample->quantised + i * fitting->feature_count, i) /
			(double)sample->compared;
	fitting->quantised = NULL;
	return ret;
}

/* For one photo, find the loss that each candidate causes when it alone runs in int8. */
static int measure_sensitivity(void *context, size_t index, int thread, struct error *err)
{
	const struct fitting *fitting = context;
	struct candidate *candidate = fitting->candidates;
	struct runner *before = NULL, *quantised = NULL, *after = NULL;
	const float *values;
	int ret;

	ret = runner_create(&before, fitting->exact, err);
	if (!ret)
		ret = runner_create(&quantised, fitting->quantised, err);
	if (!ret)
		ret = runner_create(&after, fitting->exact, err);
	if (ret)
		goto out;
	runner_load(before, compared_input(fitting, index));
	for (int step = 0; !ret && candidate < fitting->candidates + fitting->count; step++) {
		if (candidate->step == step) {
			runner_copy(quantised, before);
			ret = runner_step(quantised, step, &values, err);
			runner_copy(after, quantised);
			for (int i = step + 1; !ret && i < engine_plan(fitting->exact)->step_count;
			     i++)
				ret = runner_step(after, i, &values, err);
			if (ret)
				goto out;
			candidate++->losses[index] = loss_of(fitting, values, index);
		}
		ret = runner_step(before, step, &values, err);
	}
out:
	runner_destroy(after);
	runner_destroy(quantised);
	runner_destroy(before);
	return ret;
}

static int by_loss_per_operation(const void *first, const void *second)
{
	const struct candidate *a = first, *b = second;
	int order = ORDER(b->loss / b->operations, a->loss / a->operations);

	return order ?: ORDER(a->step, b->step);
}

static int rank_candidates(struct fitting *fitting, struct error *err)
{
	int ret = engine_create_int8(&fitting->quantised, fitting->calibration, fitting->range,
				     true, err);

	if (!ret)
		ret = thread_pool_run(fitting->pool,
				      MIN(fitting->sample->compared, SENSITIVITY_PHOTOS),
				      measure_sensitivity, fitting, err);
	engine_destroy(fitting->quantised);
	fitting->quantised = NULL;
	for (size_t i = 0; i < fitting->count; i++)
		for (size_t k = 0; k < SENSITIVITY_PHOTOS; k++)
			fitting->candidates[i].loss += fitting->candidates[i].losses[k];
	qsort(fitting->candidates, fitting->count, sizeof(*fitting->candidates),
	      by_loss_per_operation);
	return ret;
}

/* Move the most sensitive filters back to fp32 until the loss is small enough. */
static int choose_filters(struct fitting *fitting, double *loss, struct error *err)
{
	const double most = 1 - INT8_LEAST_COSINE;
	int ret = measure(fitting, loss, err);

	if (!ret && *loss > most)
		ret = rank_candidates(fitting, err);
	while (!ret && *loss > most && fitting->kept < fitting->count) {
		double left = 0, wanted;

		/* Move at least one, and as many as the ranked losses say are needed. */
		for (size_t i = fitting->kept; i < fitting->count; i++)
			left += fitting->candidates[i].loss;
		wanted = left * (0.95 * most / *loss);
		do
			left -= fitting->candidates[fitting->kept++].loss;
		while (fitting->kept < fitting->count && left > wanted);
		ret = measure(fitting, loss, err);
	}
	return ret;
}

static int list_candidates(struct fitting *fitting, struct error *err)
{
	struct int8_calibration *calibration = fitting->calibration;
	const struct plan *plan = engine_plan(fitting->exact);

	fitting->candidates = calloc(plan->step_count, sizeof(*fitting->candidates));
	if (!fitting->candidates)
		return error_memory(err);
	for (int i = 0; i < plan->step_count; i++) {
		const struct node *node = plan->steps[i].node;

		calibration->agreement.filters +=
			node->op == OP_CONVOLUTION || node->op == OP_LINEAR;
		if (int8_suits(&plan->steps[i]) && calibration->nodes[node->inputs[0]].coding.step)
			fitting->candidates[fitting->count++] = (struct candidate){
				.step = i,
				.node = (int)(node - calibration->graph->nodes),
				.operations = (double)node->parameters[PARAMETER_WEIGHT].count *
					(double)shape_positions(node->shape),
			};
	}
	return 0;
}

static int drop_unused_codings(struct fitting *fitting, struct error *err)
{
	struct int8_calibration *calibration = fitting->calibration;
	bool *used = calloc(calibration->graph->node_count, sizeof(*used));
	struct plan plan = { 0 };
	int ret;

	if (!used)
		return error_memory(err);
	ret = plan_make(&plan, calibration->graph, fitting->range, true, err);

	if (!ret)
		ret = int8_assign_steps(&plan, calibration, false, err);
	for (int i = 0; !ret && i < plan.step_count; i++) {
		used[plan.steps[i].node->inputs[0]] |= !!plan.steps[i].int8.in;
		used[plan.steps[i].result] |= !!plan.steps[i].int8.out;
	}
	for (int i = 0; !ret && i < calibration->graph->node_count; i++)
		if (!used[i])
			int8_coding_release(&calibration->nodes[i].coding);
	plan_release(&plan);
	free(used);
	return ret;
}

int int8_calibrate(struct int8_calibration *calibration, const struct graph *graph,
		   const struct int8_sample *sample, const struct thread_pool *pool,
		   struct error *err)
{
	struct block_range range = graph_backbone(graph);
	struct fitting fitting = { .calibration = calibration,
				   .sample = sample,
				   .pool = pool,
				   .range = range,
				   .input_size = shape_size(graph_input_shape(graph, range)),
				   .feature_count = shape_size(graph_output_shape(graph, range)) };
	double loss = 0;
	int ret = int8_calibration_init(calibration, graph, err);

	if (ret)
		return ret;
	ret = engine_create_int8(&fitting.exact, calibration, range, true, err);
	if (ret)
		return ret;
	ret = int8_observe(calibration, fitting.exact, sample->inputs, sample->observed, pool, err);
	if (ret)
		goto out;
	ret = thread_pool_run(pool, pool->threads, compute_features, &fitting, err);
	if (ret)
		goto out;
	ret = list_candidates(&fitting, err);
	if (ret)
		goto out;
	ret = choose_filters(&fitting, &loss, err);
	if (ret)
		goto out;
	calibration->agreement.observed = sample->observed;
	calibration->agreement.compared = sample->compared;
	calibration->agreement.int8_filters = fitting.count - fitting.kept;
	calibration->agreement.cosine = (float)(1 - loss);
	ret = drop_unused_codings(&fitting, err);
out:
	engine_destroy(fitting.exact);
	free(fitting.candidates);
	return ret;
}
