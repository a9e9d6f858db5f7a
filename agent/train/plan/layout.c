// SPDX-License-Identifier: MIT
/* Dividing a fine-tuning's blocks among hosts, within their memory. */
#include <math.h>
#include <stdlib.h>

#include "train/plan/cost.h"

/* Of a pipeline: fewer would leave its stages waiting for each other. */
#define MICRO_BATCHES 4

/* What a stage needs of its host: of @store, or of the tuner if that is NULL. */
struct memory_use {
	size_t bytes;
	double of_budget; /* over 1 if it does not fit */
};

static struct memory_use memory_use(const struct planner *planner, const struct layout *layout,
				    int stage, struct block_range range, enum stage_role role,
				    const struct plan_store *store)
{
	const struct recipe *recipe = planner->recipe;
	size_t budget =
		store && !recipe->memory ? (size_t)store->memory : recipe_memory(recipe->memory);
	struct stage_settings settings = {
		.graph = &planner->model->graph,
		.hyperparameters = planner->hyperparameters,
		.role = role,
		.range = range,
		.follows_another = stage,
		.micro_batch = layout->micro_batch,
		.slots = layout_slots(layout, recipe, stage),
		.folder = "",
		.pool = planner->input->hosts.pool,
	};
	size_t bytes = stage_least_memory(&settings);

	return (struct memory_use){ .bytes = bytes, .of_budget = (double)bytes / (double)budget };
}

static struct memory_use trainer_memory(const struct planner *planner, const struct layout *layout,
					int stage, struct block_range range)
{
	return memory_use(planner, layout, stage, range, STAGE_TRAINER,
			  stage ? store_at(planner->facts, layout->stages[stage].shard) : NULL);
}

static void check_memory(const struct planner *planner, struct plan_candidate *candidate)
{
	const struct layout *layout = &candidate->layout;
	struct block_range range = { .first = layout->block, .end = layout->stages[0].end };
	struct memory_use worst = { 0 }, use;

	if (candidate->method == METHOD_GRADIENTS) {
		worst = memory_use(planner, layout, 0, range, STAGE_REDUCER, NULL);
		for (size_t i = 0; i < planner->facts->store_count; i++) {
			use = memory_use(planner, layout, 0, range, STAGE_REPLICA,
					 &planner->facts->stores[i]);
			worst = use.of_budget > worst.of_budget ? use : worst;
		}
	} else {
		for (int i = 0; i < layout->stage_count; i++, range.first = range.end) {
			range.end = layout->stages[i].end;
			use = trainer_memory(planner, layout, i, range);
			worst = use.of_budget > worst.of_budget ? use : worst;
		}
	}
	candidate->memory = worst.bytes;
	candidate->fits = worst.of_budget <= 1;
}

/* A stage that does not fit is worse than any that does, and the more so the further it is over. */
static double stage_cost(const struct planner *planner, const struct layout *layout, int stage,
			 struct block_range range)
{
	double ratio;

	if (!graph_parameter_count(&planner->model->graph, range))
		return INFINITY;
	ratio = trainer_memory(planner, layout, stage, range).of_budget;
	return ratio > 1 ? 1e9 * ratio : forecast_stage(planner, layout, stage, range);
}

/* Divide the blocks so that the costliest stage costs least. Returns 1, or 0 for too few. */
static int balance(const struct planner *planner, struct layout *layout, struct error *err)
{
	int end = graph_backbone(&planner->model->graph).end, last = layout->stage_count - 1;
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
				struct block_range range = { .first = first, .end = stop };

				if (worst >= best->worst)
					continue;
				worst = fmax(worst, stage_cost(planner, layout, stage, range));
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

int layout_choose_hosts(const struct planner *planner, struct layout *layout)
{
	size_t shards = (size_t)lround(facts_mean_store(planner->facts).copies);
	int count;

	for (count = 1; !planner->alone && count < STAGE_LIMIT; count++) {
		const struct plan_store *best = NULL;

		for (size_t shard = 0; shard < shards; shard++) {
			const struct plan_store *store = store_at(planner->facts, shard);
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

int layout_complete(const struct planner *planner, struct plan_candidate *candidate,
		    struct error *err)
{
	const struct recipe *recipe = planner->recipe;
	struct layout *layout = &candidate->layout;
	int parts = layout->stage_count > 1 ? MICRO_BATCHES : 1, ret;

	layout->micro_batch = (int)(recipe->micro_batch ? MIN(recipe->micro_batch, recipe->batch) :
							  DIV_ROUND_UP(recipe->batch, parts));
	while ((ret = balance(planner, layout, err)) > 0) {
		check_memory(planner, candidate);
		if (candidate->fits || recipe->micro_batch || layout->micro_batch == 1)
			break;
		layout->micro_batch = DIV_ROUND_UP(layout->micro_batch, 2);
	}
	return ret;
}
