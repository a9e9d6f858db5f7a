// SPDX-License-Identifier: MIT
#include "engine/calibrate/observe_ranges.h"

#include <math.h>
#include <stdlib.h>

#include "engine/plan/plan.h"
#include "kernels/int8.h"

/* The range of one channel. It always includes zero, which padding needs. */
struct range {
	float low, high;
	/* Of each photo's mean, in fixed point so that the order of adding does not matter. */
	int64_t sum;
};

#define FIXED_POINT 0x1p24f
#define LARGEST_VALUE 1e8f
#define WIDTH_RATIO_LIMIT 100 /* of the widest channel's range to any other's */

struct observer {
	const struct graph *graph;
	const struct engine *engine;
	const float *inputs;
	size_t *places; /* by node: where its channels start among a thread's @total */
	size_t total;
	struct range *ranges; /* by thread */
	struct runner **runners;
};

static int widen_ranges(struct range *ranges, const float *values, struct shape shape,
			struct error *err)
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
		bool bounded = fabsf(mean) < LARGEST_VALUE;

		ranges[c].low = MIN(ranges[c].low, lows[c]);
		ranges[c].high = bounded ? MAX(ranges[c].high, highs[c]) : INFINITY;
		ranges[c].sum += bounded ? llrintf(mean * FIXED_POINT) : 0;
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
		ret = widen_ranges(ranges, values, nodes->shape, err);
	if (!ret)
		runner_load(*runner, values);
	for (int i = 0; !ret && i < plan->step_count; i++) {
		int node = plan->steps[i].result;

		ret = runner_step(*runner, i, &values, err);
		if (!ret)
			ret = widen_ranges(ranges + observer->places[node], values,
					   nodes[node].shape, err);
	}
	return ret;
}

/*
 * Each range is widened to the geometric mean of itself and the widest. A channel that was small in
 * these photos may be large in others, and scales that differ too much would leave too few levels
 * for the weights that they are folded into. If @like has scales, they are used.
 */
static int make_coding(struct int8_coding *coding, const struct int8_coding *like,
		       const struct range *ranges, size_t channels, size_t photos,
		       struct error *err)
{
	bool shared = like->step;
	float widest = 1e-6f;
	int ret;

	for (size_t c = 0; c < channels; c++)
		widest = MAX(widest, ranges[c].high - ranges[c].low);
	if (widest > LARGEST_VALUE)
		return 0;
	ret = int8_coding_create(coding, channels, err);
	if (ret)
		return ret;
	for (size_t c = 0; c < channels; c++) {
		float width = MAX(ranges[c].high - ranges[c].low, widest / WIDTH_RATIO_LIMIT);
		float below = ranges[c].low ? -ranges[c].low / (ranges[c].high - ranges[c].low) : 0;
		float step = int8_storable(sqrtf(width * widest) / INT8_CODE_LIMIT), mean;

		coding->step[c] = shared ? like->step[c] : step;
		coding->zero[c] = shared ? like->zero[c] : rintf(below * INT8_CODE_LIMIT);
		mean = (float)ranges[c].sum / FIXED_POINT / (float)photos / coding->step[c] +
			coding->zero[c];
		coding->mean[c] = int8_storable(fminf(fmaxf(mean, 0), INT8_CODE_LIMIT));
	}
	return 0;
}

/* Merge the threads' ranges into the first thread's, and make the codings from those. */
static int make_codings(struct int8_calibration *calibration, const struct observer *observer,
			int threads, size_t photos, struct error *err)
{
	static const struct int8_coding none;
	const struct plan *plan = engine_plan(observer->engine);
	const struct node *nodes = observer->graph->nodes;
	int ret;

	for (size_t i = observer->total; i < threads * observer->total; i++) {
		struct range *all = &observer->ranges[i % observer->total];

		all->low = MIN(all->low, observer->ranges[i].low);
		all->high = MAX(all->high, observer->ranges[i].high);
		all->sum += observer->ranges[i].sum;
	}
	ret = make_coding(&calibration->nodes->coding, &none, observer->ranges,
			  nodes->shape.channels, photos, err);
	for (int i = 0; !ret && i < plan->step_count; i++) {
		const struct step *step = &plan->steps[i];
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
	struct observer observer = { .graph = graph, .engine = exact, .inputs = inputs };
	int ret;

	observer.places = calloc(graph->node_count, sizeof(*observer.places));
	observer.runners = calloc(pool->threads, sizeof(struct runner *));
	for (int i = 0; observer.places && i < graph->node_count; i++) {
		observer.places[i] = observer.total;
		observer.total += graph->nodes[i].shape.channels;
	}
	observer.ranges = calloc(pool->threads * observer.total + 1, sizeof(*observer.ranges));
	if (observer.places && observer.runners && observer.ranges)
		ret = thread_pool_run(pool, count, observe_photo, &observer, err);
	else
		ret = error_memory(err);
	if (!ret)
		ret = make_codings(calibration, &observer, pool->threads, count, err);
	for (int i = 0; observer.runners && i < pool->threads; i++)
		runner_destroy(observer.runners[i]);
	free(observer.runners);
	free(observer.ranges);
	free(observer.places);
	return ret;
}
