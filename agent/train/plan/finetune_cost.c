// SPDX-License-Identifier: MIT
/*
 * What a deep training would cost. Blocks are timed on the tuner, and scaled by each store's speed.
 */
#include <math.h>

#include "infer/split.h"
#include "train/plan/finetune_planner.h"

/* What packing leaves of a record, by its coding; and of the tuned suffix, in bytes a weight. */
static const double packed_shards[CODING_COUNT] = { 0.6, 0.55, 0.5 };
#define SUFFIX_BYTES 0.8

#define HEADER_SHARE 1.05
#define COPIED_BYTES_PER_SECOND 4e8 /* through TLS and a message, at both ends */
#define PACKED_BYTES_PER_SECOND 2e8 /* at either end */

struct work {
	const struct strategy *strategy;
	const struct plan_facts *facts;
	const struct layout *layout;
	struct block_range suffix;
	double stores, batch, steps;
	double examples, visited; /* all, and those that any step takes */
	double record_bytes; /* as packed */
	double prefix,
		suffix_pass; /* the seconds of the slowest store, if it ran all of its examples */
};

static double link_seconds(const struct plan_facts *facts, double bytes)
{
	return bytes * HEADER_SHARE / facts->link_rate;
}

static double message_seconds(const struct strategy *strategy, double bytes)
{
	if (strategy->alone)
		return 0;
	return link_seconds(strategy->facts, bytes) + bytes / COPIED_BYTES_PER_SECOND +
		strategy->facts->round_trip;
}

static void add_stores(struct work *work)
{
	const struct graph *graph = &work->strategy->model->graph;
	double suffix = (double)graph_operation_count(graph, work->suffix) /
		(double)graph_operation_count(graph, graph_backbone(graph));
	int back = work->suffix.end - 1 - work->suffix.first;

	for (const struct plan_store *store = work->facts->stores;
	     store < work->facts->stores + work->facts->store_count; store++) {
		double all = store->examples * store->seconds_per_photo;

		work->stores += store->copies;
		work->examples += store->copies * store->examples;
		work->suffix_pass = fmax(work->suffix_pass, all * suffix);
		if (back >= 32 || !(store->cached >> back & 1))
			work->prefix = fmax(work->prefix, all * (1 - suffix));
	}
}

static double pass_seconds(struct block_cost cost, double examples, int micro_batch)
{
	return ceil(examples / micro_batch) * cost.pass + examples * cost.example;
}

/* Records arrive while the first epoch runs. */
static struct forecast predict_features(const struct work *work)
{
	struct block_cost cost = strategy_cost(work->strategy, work->suffix);
	double step = pass_seconds(cost, work->batch, work->layout->micro_batch) + cost.step;
	double bytes = work->strategy->alone ? 0 : work->visited * work->record_bytes;
	double prefix = work->prefix * work->visited / work->examples;
	double arriving = prefix + link_seconds(work->facts, bytes) +
		bytes * (1 + 1 / work->stores) / PACKED_BYTES_PER_SECOND;
	double first = work->visited / work->batch * step;

	if (work->strategy->alone)
		return (struct forecast){ .bytes = 0, .seconds = prefix + work->steps * step };
	return (struct forecast){ .bytes = bytes,
				  .seconds = work->steps * step + fmax(arriving - first, 0) };
}

/* Each step waits for the store that chance has given the most of the batch. */
static struct forecast predict_gradients(const struct work *work)
{
	struct block_cost cost = strategy_cost(work->strategy, work->suffix);
	double bytes = 2 * work->stores * cost.message_bytes, slowest = 0, most = 0;
	const struct plan_facts *facts = work->facts;
	double tuner;

	for (const struct plan_store *store = facts->stores;
	     store < facts->stores + facts->store_count; store++) {
		double part = store->examples / work->examples;
		double taken = work->batch * part +
			sqrt(work->batch * part * (1 - part) * log(work->stores));

		most = fmax(most, taken / fmax(work->batch * part, 1));
		slowest = fmax(slowest,
			       (pass_seconds(cost, taken, work->layout->micro_batch) + cost.add +
				cost.step + cost.send) *
				       facts->speed / store->speed);
	}
	tuner = (work->stores + 1) * cost.add + cost.send + cost.step / 2 +
		message_seconds(work->strategy, bytes);
	return (struct forecast){ .bytes = work->strategy->alone ? 0 : work->steps * bytes,
				  .seconds = work->steps * (slowest + tuner) +
					  most * work->prefix * work->visited / work->examples };
}

static double store_slowness(const struct strategy *strategy, const struct layout *layout,
			     int stage)
{
	const struct plan_facts *facts = strategy->facts;

	if (!stage)
		return 1;
	return facts->speed / facts->stores[layout->stages[stage].shard % facts->store_count].speed;
}

/* Of one example, both ways. All goes through the tuner. */
static double stage_bytes(const struct strategy *strategy, int stage, struct block_range range)
{
	const struct graph *graph = &strategy->model->graph;
	size_t values = shape_size(graph_input_shape(graph, range)) +
		shape_size(graph_output_shape(graph, range));

	return stage ? 2 * (double)(values * sizeof(float)) : 0;
}

double forecast_stage(const struct strategy *strategy, const struct layout *layout, int stage,
		      struct block_range range)
{
	double bytes = layout->micro_batch * stage_bytes(strategy, stage, range);

	return pass_seconds(strategy_cost(strategy, range), layout->micro_batch,
			    layout->micro_batch) *
		store_slowness(strategy, layout, stage) +
		(stage ? 2 * message_seconds(strategy, bytes / 2) : 0);
}

/* The first micro-batch passes every stage, and the rest follow at the pace of the slowest. */
static struct forecast predict_pipeline(const struct work *work)
{
	const struct strategy *strategy = work->strategy;
	const struct layout *layout = work->layout;
	double records = strategy->alone ? 0 : work->visited * work->record_bytes;
	double all = 0, slowest = 0, stepping = 0, bytes = 0, weights = 0, step;
	struct block_range range = { .end = layout->block };

	for (int i = 0; i < layout->stage_count; i++) {
		double seconds;

		range = (struct block_range){ .first = range.end, .end = layout->stages[i].end };
		seconds = forecast_stage(strategy, layout, i, range);
		all += seconds;
		slowest = fmax(slowest, seconds);
		stepping = fmax(stepping,
				strategy_cost(strategy, range).step *
					store_slowness(strategy, layout, i));
		bytes += work->batch * stage_bytes(strategy, i, range);
		weights += i ? (double)graph_parameter_count(&strategy->model->graph, range) : 0;
	}
	step = fmax(all + (ceil(work->batch / layout->micro_batch) - 1) * slowest,
		    link_seconds(work->facts, bytes) / 2);
	weights *= sizeof(float);
	return (struct forecast){ .bytes = work->steps * bytes + records + weights,
				  .seconds = work->steps * (step + stepping) +
					  work->prefix * work->visited / work->examples +
					  link_seconds(work->facts, records + weights) +
					  records * (1 + 1 / work->stores) /
						  PACKED_BYTES_PER_SECOND };
}

struct forecast forecast_candidate(const struct strategy *strategy,
				   const struct candidate_plan *candidate)
{
	struct split split =
		split_make(strategy->model, candidate->layout.block, strategy->recipe->coding);
	struct hyperparameters hyperparameters = strategy_hyperparameters(strategy);
	struct work work = { .strategy = strategy,
			     .facts = strategy->facts,
			     .layout = &candidate->layout,
			     .suffix = split_suffix(&split),
			     .batch = hyperparameters.batch,
			     .steps = (double)hyperparameters.steps };
	struct forecast head = planner_predict(strategy->facts, METHOD_FEATURES), forecast;
	double bytes;

	add_stores(&work);
	work.examples = fmax(work.examples, 1);
	work.visited = fmin(work.steps * work.batch, (double)examples_trained_on(work.examples));
	split.coding.ranks[0] = coding_rank_budget(split.coding.shape);
	work.record_bytes = (double)(coding_record_size(&split.coding) * sizeof(half)) *
		packed_shards[split.coding.kind];
	if (candidate->method == METHOD_FEATURES)
		forecast = predict_features(&work);
	else
		forecast = (candidate->method == METHOD_PIPELINE ? predict_pipeline :
								   predict_gradients)(&work);

	/*
	 * Before it the head is fitted; after it each store runs the tuned suffix on all of its
	 * examples.
	 */
	bytes = work.stores * SUFFIX_BYTES *
		(double)graph_parameter_count(&strategy->model->graph, work.suffix);
	forecast.seconds += head.seconds + message_seconds(strategy, bytes + head.bytes) +
		work.suffix_pass + work.prefix * (1 - work.visited / work.examples);
	forecast.bytes += strategy->alone ? 0 : bytes + 2 * head.bytes;
	return forecast;
}
