// SPDX-License-Identifier: MIT
#include "engine/calibrate/observe_ranges.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "engine/plan/plan.h"
#include "kernels/int8.h"

/* Of one channel. Zero is always within it, since padding is. */
struct range {
	float low, high;
	/* Of each photo's mean, in fixed point: so it is the same in whatever order threads add. */
	int64_t sum;
};

#define FIXED_POINT 0x1p24f
#define LARGEST_VALUE 1e8f
#define QUIETEST 100 /* how many times narrower than the widest a channel is taken to be, at most */

struct observer {
	const struct graph *graph;
	const struct engine *engine;
	const float *inputs;
	size_t *places; /* by node: where its channels start among a thread's @total */
	size_t total;
	struct range *ranges; /* by thread */
	struct runner **runners;
};

static int note(struct range *ranges, const float *values, struct shape shape, struct error *err)
{
	size_t channels = shape.channels, positions = shape_positions(shape);
	float *lows = calloc(3 * channels, sizeof(*lows)), *highs, *sums;

	if (!lows)
		return error_memory(err);
	highs = lows + channels;
	sums = highs + channels;
	for (size_t i = 0; i < positions; i++, values += channels) {
#pragma omp simd
		for (size_t c = 0; c < channels; c++) {
			lows[c] = MIN(lows[c], values[c]);
			highs[c] = MAX(highs[c], values[c]);
			sums[c] += values[c];
		}
	}
	for (size_t c = 0; c < channels; c++) {
		float mean = sums[c] / (float)positions;
		bool tame = fabsf(mean) < LARGEST_VALUE;

		ranges[c].low = MIN(ranges[c].low, lows[c]);
		ranges[c].high = tame ? MAX(ranges[c].high, highs[c]) : INFINITY;
		ranges[c].sum += tame ? llrintf(mean * FIXED_POINT) : 0;
	}
	free(lows);
	return 0;
}

static int observe_photo(void *context, size_t index, int thread, struct error *err)
{
	const struct observer *observer = context;
	const struct plan *plan = engine_plan(observer->engine);
	const struct node *nodes = observer->graph->nodes;
	const float *values = observer->inputs + index * shape_size(nodes->shape);
	struct range *ranges = observer->ranges + thread * observer->total;
	struct runner **runner = &observer->runners[thread];
	int ret = *runner ? 0 : runner_create(runner, observer->engine, err);

	if (!ret)
		ret = note(ranges, values, nodes->shape, err);
	if (!ret)
		runner_load(*runner, values);
	for (int i = 0; !ret && i < plan->step_count; i++) {
		int node = plan->steps[i].result;

		ret = runner_step(*runner, i, &values, err);
		if (!ret)
			ret = note(ranges + observer->places[node], values, nodes[node].shape, err);
	}
	return ret;
}

static void merge_threads(const struct observer *observer, int threads)
{
	for (size_t i = observer->total; i < threads * observer->total; i++) {
		struct range *all = &observer->ranges[i % observer->total],
			     *own = &observer->ranges[i];

		*all = (struct range){ .low = MIN(all->low, own->low),
				       .high = MAX(all->high, own->high),
				       .sum = all->sum + own->sum };
	}
}

/*
 * Each range is widened halfway to the widest, by ratio. A channel that was quiet in these photos
 * may not be in others, and steps that differ too much leave the weights that they are folded into
 * too few levels.
 */
static void choose_steps(struct int8_coding *coding, const struct range *ranges, size_t channels,
			 float widest)
{
	for (size_t c = 0; c < channels; c++) {
		float width = MAX(ranges[c].high - ranges[c].low, widest / QUIETEST);
		float below = ranges[c].low ? -ranges[c].low / (ranges[c].high - ranges[c].low) : 0;

		coding->step[c] = int8_storable(sqrtf(width * widest) / INT8_CODE_LIMIT);
		coding->zero[c] = rintf(below * INT8_CODE_LIMIT);
	}
}

/* @like is the coding that it has to share, unless that has no steps. */
static int make_coding(struct int8_coding *coding, const struct int8_coding *like,
		       const struct range *ranges, size_t channels, size_t photos,
		       struct error *err)
{
	float widest = 1e-6f;
	int ret;

	for (size_t c = 0; c < channels; c++)
		widest = MAX(widest, ranges[c].high - ranges[c].low);
	if (widest > LARGEST_VALUE)
		return 0;
	ret = int8_coding_create(coding, channels, err);
	if (ret)
		return ret;
	if (like->step) {
		memcpy(coding->step, like->step, channels * sizeof(float));
		memcpy(coding->zero, like->zero, channels * sizeof(float));
	} else {
		choose_steps(coding, ranges, channels, widest);
	}
	for (size_t c = 0; c < channels; c++) {
		float mean = (float)ranges[c].sum / FIXED_POINT / (float)photos / coding->step[c] +
			coding->zero[c];

		coding->mean[c] = int8_storable(fminf(fmaxf(mean, 0), INT8_CODE_LIMIT));
	}
	return 0;
}

static int make_codings(struct int8_calibration *calibration, const struct observer *observer,
			size_t photos, struct error *err)
{
	static const struct int8_coding none;
	const struct plan *plan = engine_plan(observer->engine);
	const struct node *nodes = observer->graph->nodes;
	int ret = make_coding(&calibration->nodes->coding, &none, observer->ranges,
			      nodes->shape.channels, photos, err);

	for (const struct step *step = plan->steps; !ret && step < plan->steps + plan->step_count;
	     step++) {
		const struct int8_coding *in = &calibration->nodes[step->node->inputs[0]].coding;

		ret = make_coding(&calibration->nodes[step->result].coding,
				  step->node->op == OP_MAX_POOL ? in : &none,
				  observer->ranges + observer->places[step->result],
				  nodes[step->result].shape.channels, photos, err);
	}
	return ret;
}

int int8_observe(struct int8_calibration *calibration, const struct engine *exact,
		 const float *inputs, size_t count, const struct thread_pool *pool,
		 struct error *err)
{
	const struct graph *graph = calibration->graph;
	struct observer observer = { .graph = graph,
				     .engine = exact,
				     .inputs = inputs,
				     .places = calloc(graph->node_count, sizeof(size_t)),
				     .runners = calloc(pool->threads, sizeof(struct runner *)) };
	int ret;

	for (int i = 0; observer.places && i < graph->node_count; i++) {
		observer.places[i] = observer.total;
		observer.total += graph->nodes[i].shape.channels;
	}
	observer.ranges = calloc(pool->threads * observer.total + 1, sizeof(*observer.ranges));
	if (observer.places && observer.runners && observer.ranges)
		ret = thread_pool_run(pool, count, observe_photo, &observer, err);
	else
		ret = error_memory(err);
	if (!ret) {
		merge_threads(&observer, pool->threads);
		ret = make_codings(calibration, &observer, count, err);
	}
	for (int i = 0; observer.runners && i < pool->threads; i++)
		runner_destroy(observer.runners[i]);
	free(observer.runners);
	free(observer.ranges);
	free(observer.places);
	return ret;
}
