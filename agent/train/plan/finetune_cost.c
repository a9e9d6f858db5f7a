// SPDX-License-Identifier: MIT
/* What a fine-tuning would cost. Blocks are timed on the tuner, and scaled by a store's speed. */
#include <math.h>

#include "infer/split.h"
#include "train/plan/cost.h"

/* What packing leaves of a record, by its coding; and of the tuned suffix, in bytes a weight. */
static const double packed_fractions[CODING_COUNT] = { 0.6, 0.55, 0.5 };
#define SUFFIX_BYTES 0.8

#define COPIED_BYTES_PER_SECOND 4e8 /* through TLS and a message, at both ends */
#define PACKED_BYTES_PER_SECOND 2e8 /* at either end */

struct work {
	const struct planner *planner;
	const struct plan_facts *facts;
	const struct layout *layout;
	struct block_range suffix;
	double stores, batch, steps;
	double examples, visited; /* all, and those that any step takes */
	double record_bytes; /* as packed */
	/* The seconds of the slowest store, if it ran all of its examples through each. */
	double prefix, suffix_pass;
};

static struct block_cost add_costs(const struct planner *planner, struct block_range range)
{
	struct block_cost sum = { 0 };

	for (const struct block_cost *cost = planner->costs + range.first;
	     cost < planner->costs + range.end; cost++) {
		sum.pass += cost->pass;
		sum.example += cost->example;
		sum.step += cost->step;
		sum.send += cost->send;
		sum.add += cost->add;
		sum.message_bytes += cost->message_bytes;
	}
	return sum;
}

static double message_seconds(const struct planner *planner, double bytes)
{
	if (planner->alone)
		return 0;
	return link_seconds(planner->facts, bytes) + bytes / COPIED_BYTES_PER_SECOND +
		planner->facts->round_trip;
}

static void add_stores(struct work *work)
{
	const struct graph *graph = &work->planner->model->graph;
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
	struct block_cost cost = add_costs(work->planner, work->suffix);
	double step = pass_seconds(cost, work->batch, work->layout->micro_batch) + cost.step;
	double bytes = work->visited * work->record_bytes;
	double prefix = work->prefix * work->visited / work->examples;
	double arriving = prefix + link_seconds(work->facts, bytes) +
		bytes * (1 + 1 / work->stores) / PACKED_BYTES_PER_SECOND;
	double first = work->visited / work->batch * step;

	if (work->planner->alone)
		return (struct forecast){ .seconds = prefix + work->steps * step };
	return (struct forecast){ .bytes = bytes,
				  .seconds = work->steps * step + fmax(arriving - first, 0) };
}

/* Each step waits for the store that chance has given the most of the batch. */
static struct forecast predict_gradients(const struct work *work)
{
	struct block_cost cost = add_costs(work->planner, work->suffix);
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
		message_seconds(work->planner, bytes);
	return (struct forecast){ .bytes = work->steps * bytes,
				  .seconds = work->steps * (slowest + tuner) +
					  most * work->prefix * work->visited / work->examples };
}

static double store_slowness(const struct planner *planner, const struct layout *layout, int stage)
{
	const struct plan_facts *facts = planner->facts;

	if (!stage)
		return 1;
	return facts->speed / store_at(facts, layout->stages[stage].shard)->speed;
}

/* Of one example, both ways. All goes through the tuner. */
static double stage_bytes(const struct planner *planner, int stage, struct block_range range)
{
	const struct graph *graph = &planner->model->graph;
	size_t values = shape_size(graph_input_shape(graph, range)) +
		shape_size(graph_output_shape(graph, range));

	return stage ? 2 * (double)(values * sizeof(float)) : 0;
}

double forecast_stage(const struct planner *planner, const struct layout *layout, int stage,
		      struct block_range range)
{
	double bytes = layout->micro_batch * stage_bytes(planner, stage, range);

	return pass_seconds(add_costs(planner, range), layout->micro_batch, layout->micro_batch) *
		store_slowness(planner, layout, stage) +
		(stage ? 2 * message_seconds(planner, bytes / 2) : 0);
}

/* The first micro-batch passes every stage, and the rest follow at the pace of the slowest. */
static struct forecast predict_pipeline(const struct work *work)
{
	const struct planner *planner = work->planner;
	const struct layout *layout = work->layout;
	double records = planner->alone ? 0 : work->visited * work->record_bytes;
	double all = 0, slowest = 0, stepping = 0, bytes = 0, weights = 0, step;
	struct block_range range = { .end = layout->block };

	for (int i = 0; i < layout->stage_count; i++) {
		double seconds;

		range = (struct block_range){ .first = range.end, .end = layout->stages[i].end };
		seconds = forecast_stage(planner, layout, i, range);
		all += seconds;
		slowest = fmax(slowest, seconds);
		stepping =
			fmax(stepping,
			     add_costs(planner, range).step * store_slowness(planner, layout, i));
		bytes += work->batch * stage_bytes(planner, i, range);
		weights += i ? (double)graph_parameter_count(&planner->model->graph, range) : 0;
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

struct forecast forecast_finetuning(const struct planner *planner, enum method method,
				    const struct layout *layout)
{
	struct split split = split_make(planner->model, layout->block, planner->recipe->coding);
	struct work work = {
		.planner = planner,
		.facts = planner->facts,
		.layout = layout,
		.suffix = split_suffix(&split),
		.batch = planner->hyperparameters.batch,
		.steps = (double)planner->hyperparameters.steps,
	};
	struct forecast head = forecast_head(planner->facts, METHOD_FEATURES, COMPRESSION_NONE);
	struct forecast forecast;
	double bytes;

	add_stores(&work);
	work.examples = fmax(work.examples, 1);
	work.visited = fmin(work.steps * work.batch, (double)examples_trained_on(work.examples));
	split.coding.ranks[0] = coding_rank_budget(split.coding.shape);
	work.record_bytes = (double)(coding_record_size(&split.coding) * sizeof(half)) *
		packed_fractions[split.coding.kind];
	if (method == METHOD_FEATURES)
		forecast = predict_features(&work);
	else if (method == METHOD_PIPELINE)
		forecast = predict_pipeline(&work);
	else
		forecast = predict_gradients(&work);

	/* First the head is fitted, and last each store runs the suffix on all its examples. */
	bytes = work.stores * SUFFIX_BYTES *
		(double)graph_parameter_count(&planner->model->graph, work.suffix);
	forecast.seconds += head.seconds + message_seconds(planner, bytes + head.bytes) +
		work.suffix_pass + work.prefix * (1 - work.visited / work.examples);
	forecast.bytes += bytes + 2 * head.bytes;
	return forecast;
}
