// SPDX-License-Identifier: MIT
#include "train/plan/finetune_planner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "infer/split.h"

/*
 * Splits are tried from the last backwards, until one's best placement takes so many times the
 * best.
 */
#define HOPELESS 1.25

/* Of a pipeline: fewer would leave its stages waiting for each other. */
#define MICRO_BATCHES 4

struct hyperparameters strategy_hyperparameters(const struct strategy *strategy)
{
	const struct plan_facts *facts = strategy->facts;
	struct plan_store mean = planner_mean_store(facts);

	return recipe_hyperparameters(strategy->recipe, facts->class_count,
				      examples_trained_on(mean.copies * mean.examples));
}

struct block_cost strategy_cost(const struct strategy *strategy, struct block_range range)
{
	struct block_cost sum = { 0 };

	for (const struct block_cost *cost = strategy->costs + range.first;
	     cost < strategy->costs + range.end; cost++) {
		sum.pass += cost->pass;
		sum.example += cost->example;
		sum.step += cost->step;
		sum.send += cost->send;
		sum.add += cost->add;
		sum.message_bytes += cost->message_bytes;
	}
	return sum;
}

static int time_from(struct strategy *strategy, int block, struct error *err)
{
	struct stage_settings settings = { .graph = &strategy->model->graph,
					   .hyperparameters = strategy_hyperparameters(strategy),
					   .pool = strategy->pool };
	int ret = 0;

	for (; !ret && strategy->timed > block; strategy->timed--) {
		settings.range = (struct block_range){ .first = strategy->timed - 1,
						       .end = strategy->timed };
		ret = timing_measure(&strategy->costs[settings.range.first], settings,
				     strategy->facts->compression, err);
	}
	return ret;
}

/* Stores are numbered as the shards are; a described cluster has one, and its copies. */
static const struct plan_store *store_at(const struct strategy *strategy, size_t shard)
{
	return &strategy->facts->stores[shard % strategy->facts->store_count];
}

static size_t budget_of(const struct strategy *strategy, const struct plan_store *store)
{
	return store && !strategy->recipe->memory ? (size_t)store->memory :
						    recipe_memory(strategy->recipe->memory);
}

/*
 * Of @store, or of the tuner if that is NULL. Returns how far the need is over the budget, as a
 * ratio.
 */
static double strain(const struct strategy *strategy, const struct layout *layout, int stage,
		     struct block_range range, enum stage_role role, const struct plan_store *store,
		     size_t *need)
{
	struct stage_settings settings = { .graph = &strategy->model->graph,
					   .hyperparameters = strategy_hyperparameters(strategy),
					   .role = role,
					   .range = range,
					   .follows_another = stage,
					   .micro_batch = layout->micro_batch,
					   .slots = layout_slots(layout, strategy->recipe, stage),
					   .folder = "",
					   .pool = strategy->pool };

	*need = stage_least_memory(&settings);
	return (double)*need / (double)budget_of(strategy, store);
}

static const struct plan_store *stage_store(const struct strategy *strategy,
					    const struct layout *layout, int stage)
{
	return stage ? store_at(strategy, layout->stages[stage].shard) : NULL;
}

static void check_memory(const struct strategy *strategy, struct candidate_plan *candidate)
{
	const struct layout *layout = &candidate->layout;
	bool copies = candidate->method == METHOD_GRADIENTS;
	size_t hosts = copies ? strategy->facts->store_count : (size_t)layout->stage_count, need;
	struct block_range range = { .first = layout->block, .end = layout->stages[0].end };
	double worst = copies ?
		strain(strategy, layout, 0, range, STAGE_REDUCER, NULL, &candidate->memory) :
		0;

	for (size_t i = 0; i < hosts; i++) {
		double ratio;

		if (!copies && i)
			range = (struct block_range){ .first = range.end,
						      .end = layout->stages[i].end };
		ratio = copies ? strain(strategy, layout, 0, range, STAGE_REPLICA,
					store_at(strategy, i), &need) :
				 strain(strategy, layout, (int)i, range, STAGE_TRAINER,
					stage_store(strategy, layout, (int)i), &need);
		candidate->memory = ratio > worst ? need : candidate->memory;
		worst = fmax(worst, ratio);
	}
	candidate->fits = worst <= 1;
}

/* A stage that does not fit is worse than any that does, and the more so the further it is over. */
static double stage_badness(const struct strategy *strategy, const struct layout *layout, int stage,
			    struct block_range range)
{
	size_t need;
	double ratio;

	if (!graph_parameter_count(&strategy->model->graph, range))
		return INFINITY;
	ratio = strain(strategy, layout, stage, range, STAGE_TRAINER,
		       stage_store(strategy, layout, stage), &need);
	return ratio > 1 ? 1e9 * ratio : forecast_stage(strategy, layout, stage, range);
}

/* Divide the blocks so that the worst stage is least bad. Returns 1, or 0 if there are too few. */
static int balance(const struct strategy *strategy, struct layout *layout, struct error *err)
{
	int end = graph_backbone(&strategy->model->graph).end, last = layout->stage_count - 1;
	struct way {
		double worst; /* of the stages so far, if this one ends here */
		int first;
	}(*ways)[STAGE_LIMIT] = calloc(end + 1, sizeof(*ways));
	bool possible;

	if (!ways)
		return error_memory(err);
	for (int stage = 0; stage <= last; stage++) {
		for (int stop = stage < last ? layout->block : end; stop <= end; stop++) {
			struct way *best = &ways[stop][stage];

			best->worst = INFINITY;
			for (int first = layout->block;
			     first < (stage ? stop : MIN(stop, layout->block + 1)); first++) {
				double worst = stage ? ways[first][stage - 1].worst : 0;

				if (worst < best->worst)
					worst = fmax(
						worst,
						stage_badness(strategy, layout, stage,
							      (struct block_range){ .first = first,
										    .end = stop }));
				if (worst < best->worst)
					*best = (struct way){ .worst = worst, .first = first };
			}
		}
	}
	possible = isfinite(ways[end][last].worst);
	for (int stage = last; possible && stage >= 0; end = ways[end][stage--].first)
		layout->stages[stage].end = end;
	free(ways);
	return possible;
}

/* Give the stages after the first to the quickest stores. Returns how many stages there can be. */
static int choose_hosts(const struct strategy *strategy, struct layout *layout)
{
	size_t shards = (size_t)lround(planner_mean_store(strategy->facts).copies);
	int count;

	for (count = 1; !strategy->alone && count < STAGE_LIMIT; count++) {
		const struct plan_store *best = NULL;

		for (size_t shard = 0; shard < shards; shard++) {
			const struct plan_store *store = store_at(strategy, shard);
			bool taken = store->is_tuner;

			for (int i = 1; i < count; i++)
				taken |= layout->stages[i].shard == shard;
			if (taken || (best && best->speed >= store->speed))
				continue;
			best = store;
			layout->stages[count].shard = shard;
		}
		if (!best)
			break;
	}
	return count;
}

/* With the largest micro-batch that fits. Returns 1, or 0 if it cannot be done at all. */
static int lay_out(const struct strategy *strategy, struct candidate_plan *candidate,
		   struct error *err)
{
	const struct recipe *recipe = strategy->recipe;
	struct layout *layout = &candidate->layout;
	int ret;

	layout->micro_batch = (int)MIN(recipe->micro_batch, recipe->batch) ?:
		(int)DIV_ROUND_UP(recipe->batch, layout->stage_count > 1 ? MICRO_BATCHES : 1);
	while ((ret = balance(strategy, layout, err)) > 0) {
		check_memory(strategy, candidate);
		if (candidate->fits || recipe->micro_batch || layout->micro_batch == 1)
			break;
		layout->micro_batch = DIV_ROUND_UP(layout->micro_batch, 2);
	}
	if (ret > 0)
		candidate->forecast = forecast_candidate(strategy, candidate);
	return ret;
}

static bool is_better(const struct candidate_plan *a, const struct candidate_plan *b)
{
	if (!b || a->fits != b->fits)
		return !b || a->fits;
	return a->fits ? a->forecast.seconds < b->forecast.seconds : a->memory < b->memory;
}

static int consider(struct strategy *strategy, int block, enum method method, struct error *err)
{
	struct candidate_plan next = { .method = method, .layout = { .block = block } },
			      best = { 0 }, *added;
	int hosts = method == METHOD_PIPELINE ? choose_hosts(strategy, &next.layout) : 1;
	int wanted = method == METHOD_PIPELINE ? (int)strategy->recipe->stages : 1, ret = 0;

	/* One stage is no pipeline, unless one is demanded. */
	int fewest = wanted ?: strategy->method == METHOD_PIPELINE ? MIN(hosts, 2) : 2;

	for (int count = fewest; ret >= 0 && count <= MIN(wanted ?: hosts, hosts); count++) {
		next.layout.stage_count = count;
		ret = lay_out(strategy, &next, err);
		if (ret > 0 && is_better(&next, best.layout.stage_count ? &best : NULL))
			best = next;
	}
	if (ret < 0 || !best.layout.stage_count)
		return MIN(ret, 0);
	added = array_append(strategy->candidates, strategy->count);
	if (!added)
		return error_memory(err);
	*added = best;
	return 0;
}

static const struct candidate_plan *find_best(const struct strategy *strategy, size_t first)
{
	const struct candidate_plan *best = NULL;

	for (size_t i = first; i < strategy->count; i++)
		if (is_better(&strategy->candidates[i], best))
			best = &strategy->candidates[i];
	return best;
}

static int consider_split(struct strategy *strategy, int block, bool timed, struct error *err)
{
	static const enum method methods[] = { METHOD_FEATURES, METHOD_GRADIENTS, METHOD_PIPELINE };
	int only = strategy->method < 0 && strategy->alone ? METHOD_FEATURES : strategy->method;
	int ret =
		timed || only < 0 || only == METHOD_PIPELINE ? time_from(strategy, block, err) : 0;

	for (size_t i = 0; !ret && i < ARRAY_SIZE(methods); i++)
		if (only < 0 || only == (int)methods[i])
			ret = consider(strategy, block, methods[i], err);
	return ret;
}

/* A norm by itself would learn nothing that the head cannot. */
static bool has_filter(const struct graph *graph, int block)
{
	for (int i = graph->blocks[block].first; i < graph->blocks[block].end; i++)
		if (graph->nodes[i].op == OP_CONVOLUTION || graph->nodes[i].op == OP_LINEAR)
			return true;
	return false;
}

/* The first block's input is the photo itself, which stays on its store unless the user says so. */
static int consider_all_splits(struct strategy *strategy, struct error *err)
{
	const struct graph *graph = &strategy->model->graph;
	int ret = 0;

	for (int block = graph_backbone(graph).end - 1; !ret && block > 0; block--) {
		const struct candidate_plan *here, *best;
		size_t first = strategy->count;

		if (!has_filter(graph, block))
			continue;
		ret = consider_split(strategy, block, true, err);
		here = find_best(strategy, first);
		best = find_best(strategy, 0);
		if (here &&
		    (!here->fits || here->forecast.seconds > HOPELESS * best->forecast.seconds))
			break;
	}
	return ret;
}

static int explain_none(const struct strategy *strategy, struct error *err)
{
	const struct candidate_plan *least = find_best(strategy, 0);

	if (!least)
		return error_set(err, -EINVAL,
				 "there are too few hosts, or too few blocks from the split on, "
				 "for %d stages",
				 (int)strategy->recipe->stages ?: 2);
	return error_set(err, ERROR_OVER_BUDGET,
			 "training from %s by %s needs %zuM on a host, which is over its budget: "
			 "raise --memory, choose a later --split, or divide the blocks among more "
			 "hosts with --method pipeline",
			 strategy->model->graph.blocks[least->layout.block].name,
			 method_name(least->method), DIV_ROUND_UP(least->memory, MIB));
}

int strategy_choose(struct strategy *strategy, struct error *err)
{
	const struct model *model = strategy->model;
	int ret;

	strategy->timed = graph_backbone(&model->graph).end;
	strategy->costs = calloc(strategy->timed, sizeof(*strategy->costs));
	if (!strategy->costs)
		return error_memory(err);
	if (!strcmp(strategy->recipe->split, SPLIT_AUTO)) {
		ret = consider_all_splits(strategy, err);
	} else {
		ret = split_find_block(model, strategy->recipe->split, err);
		ret = ret < 0 ? ret : consider_split(strategy, ret, strategy->thorough, err);
	}
	if (ret)
		return ret;
	strategy->chosen = find_best(strategy, 0);
	if (strategy->chosen && !strategy->chosen->fits)
		strategy->chosen = NULL;
	if (strategy->count > 1)
		strategy->why = "of those that fit in memory, it is predicted to be the quickest";
	return strategy->chosen ? 0 : explain_none(strategy, err);
}

void strategy_release(struct strategy *strategy)
{
	free(strategy->candidates);
	free(strategy->costs);
}

static json_t *describe(const struct strategy *strategy)
{
	json_t *rows = json_array();

	for (size_t i = 0; rows && i < strategy->count; i++) {
		const struct candidate_plan *candidate = &strategy->candidates[i];
		const struct layout *layout = &candidate->layout;
		json_t *row = json_pack(
			"{ss ss si sI sf sI sb sb}", "method", method_name(candidate->method),
			"split", strategy->model->graph.blocks[layout->block].name, "stages",
			layout->stage_count, "bytes",
			(json_int_t)fmin(candidate->forecast.bytes, 9e18), "seconds",
			candidate->forecast.seconds, "memory", (json_int_t)candidate->memory,
			"fits", candidate->fits, "chosen", candidate == strategy->chosen);

		if (json_array_append_new(rows, row)) {
			json_decref(rows);
			return NULL;
		}
	}
	return rows;
}

int strategy_advise(json_t **plan, struct strategy *strategy, struct error *err)
{
	int ret = strategy_choose(strategy, err);

	*plan = NULL;
	if (!ret || ret == ERROR_OVER_BUDGET) {
		*plan = json_pack("{so ss}", "candidates", describe(strategy), "why",
				  ret			? err->message :
					  strategy->why ?:
							  "there is no other");
		ret = *plan ? 0 : error_memory(err);
	}
	strategy_release(strategy);
	return ret;
}
