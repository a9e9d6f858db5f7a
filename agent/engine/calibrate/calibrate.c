// SPDX-License-Identifier: MIT
#include "engine/calibrate/calibrate.h"

#include <math.h>
#include <stdlib.h>

#include "base/macros.h"
#include "engine/int8/assign_steps.h"
#include "engine/calibrate/observe_ranges.h"
#include "kernels/cpu/vector.h"

#define TRIAL_PHOTOS 4

/*
 * A filter that could run in int8. A loss is 1 less a cosine, and those of several filters nearly
 * add up.
 */
struct candidate {
	int step, node;
	double operations;
	float losses[TRIAL_PHOTOS]; /* with it alone in int8 */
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

/* For the engine in @quantised if there is one, else for the exact one. */
static int compute_share(void *context, size_t share, int thread, struct error *err)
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
		ret = thread_pool_run(fitting->pool, fitting->pool->threads, compute_share, fitting,
				      err);
	engine_destroy(fitting->quantised);
	*loss = 0;
	for (size_t i = 0; !ret && i < sample->compared; i++)
		*loss += loss_of(fitting, sample->quantised + i * fitting->feature_count, i) /
			(double)sample->compared;
	fitting->quantised = NULL;
	return ret;
}

/* Take over from @before with one step in int8, and finish in fp32. */
static int try_candidate(const struct fitting *fitting, struct runner *runners[3], int step,
			 const float **features, struct error *err)
{
	struct runner *before = runners[0], *quantised = runners[1], *after = runners[2];
	int ret;

	runner_copy(quantised, before);
	ret = runner_step(quantised, step, features, err);
	runner_copy(after, quantised);
	while (!ret && ++step < engine_plan(fitting->exact)->step_count)
		ret = runner_step(after, step, features, err);
	return ret;
}

static int try_photo(void *context, size_t index, int thread, struct error *err)
{
	const struct fitting *fitting = context;
	struct candidate *candidate = fitting->candidates;
	struct runner *runners[3] = { 0 };
	const float *values;
	int ret = 0;

	for (size_t i = 0; !ret && i < ARRAY_SIZE(runners); i++)
		ret = runner_create(&runners[i], i == 1 ? fitting->quantised : fitting->exact, err);
	if (!ret)
		runner_load(runners[0], compared_input(fitting, index));
	for (int step = 0; !ret && candidate < fitting->candidates + fitting->count; step++) {
		if (candidate->step == step) {
			ret = try_candidate(fitting, runners, step, &values, err);
			candidate++->losses[index] = ret ? 0 : loss_of(fitting, values, index);
		}
		if (!ret)
			ret = runner_step(runners[0], step, &values, err);
	}
	for (size_t i = 0; i < ARRAY_SIZE(runners); i++)
		runner_destroy(runners[i]);
	return ret;
}

static int most_harm_for_its_time_first(const void *first, const void *second)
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
		ret = thread_pool_run(fitting->pool, MIN(fitting->sample->compared, TRIAL_PHOTOS),
				      try_photo, fitting, err);
	engine_destroy(fitting->quantised);
	fitting->quantised = NULL;
	for (size_t i = 0; i < fitting->count; i++)
		for (size_t k = 0; k < TRIAL_PHOTOS; k++)
			fitting->candidates[i].loss += fitting->candidates[i].losses[k];
	qsort(fitting->candidates, fitting->count, sizeof(*fitting->candidates),
	      most_harm_for_its_time_first);
	return ret;
}

/*
 * Keep at least one more in fp32: so many that the rest account for no more than @share of the
 * loss.
 */
static void keep_more(struct fitting *fitting, double share)
{
	double left = 0, wanted;

	for (size_t i = fitting->kept; i < fitting->count; i++)
		left += fitting->candidates[i].loss;
	wanted = left * share;
	do
		left -= fitting->candidates[fitting->kept++].loss;
	while (fitting->kept < fitting->count && left > wanted);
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
					(double)shape_positions(node->shape)
			};
	}
	return 0;
}

static int drop_unused_codings(struct fitting *fitting, struct error *err)
{
	struct int8_calibration *calibration = fitting->calibration;
	bool *used = calloc(calibration->graph->node_count, sizeof(*used));
	struct plan plan = { 0 };
	int ret = used ? plan_make(&plan, calibration->graph, fitting->range, true, err) :
			 error_memory(err);

	if (!ret)
		ret = int8_mark(&plan, calibration, false, err);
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

static int fit(struct fitting *fitting, struct error *err)
{
	struct int8_agreement *agreement = &fitting->calibration->agreement;
	const double most = 1 - INT8_LEAST_COSINE;
	double loss = 0;
	int ret = list_candidates(fitting, err);

	if (!ret)
		ret = measure(fitting, &loss, err);
	if (!ret && loss > most)
		ret = rank_candidates(fitting, err);
	while (!ret && loss > most && fitting->kept < fitting->count) {
		keep_more(fitting, 0.95 * most / loss);
		ret = measure(fitting, &loss, err);
	}
	agreement->observed = fitting->sample->observed;
	agreement->compared = fitting->sample->compared;
	agreement->int8_filters = fitting->count - fitting->kept;
	agreement->cosine = (float)(1 - loss);
	if (ret)
		return ret;
	return drop_unused_codings(fitting, err);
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
	int ret = int8_calibration_init(calibration, graph, err);

	if (!ret)
		ret = engine_create_int8(&fitting.exact, calibration, range, true, err);
	if (!ret)
		ret = int8_observe(calibration, fitting.exact, sample->inputs, sample->observed,
				   pool, err);
	if (!ret)
		ret = thread_pool_run(pool, pool->threads, compute_share, &fitting, err);
	if (!ret)
		ret = fit(&fitting, err);
	engine_destroy(fitting.exact);
	free(fitting.candidates);
	return ret;
}
