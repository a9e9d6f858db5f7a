// SPDX-License-Identifier: MIT
#include "train/plan/planner.h"

#include <math.h>
#include <string.h>

#include "infer/split.h"
#include "train/plan/cost.h"

/* With fewer examples only features, which tests on all of them, can tell how good a head is. */
#define FEWEST_FOR_ONE_FOLD 200

/* Splits are tried from the last backwards, until one takes so many times as long as the best. */
#define HOPELESS 1.25

#define SLICE_EXAMPLES 64

/* In bytes a second. */
#define SLOWEST_LINK 1e5
#define FASTEST_LINK 1e10
#define NO_LINK 1e18

static double count_examples(const struct plan_facts *facts)
{
	double examples = 0;

	for (size_t i = 0; i < facts->store_count; i++)
		examples += facts->stores[i].copies * facts->stores[i].examples;
	return examples;
}

/* Central is never chosen, since it takes the photos from their stores. */
static enum method choose_for_head(const struct planner *planner, const struct plan_facts *facts,
				   const char **why)
{
	enum compression compression = planner->input->compression;
	enum method best = METHOD_FEATURES;

	if (planner->alone) {
		*why = "on one machine nothing crosses a network, and it trains best";
		return best;
	}
	if (count_examples(facts) < FEWEST_FOR_ONE_FOLD) {
		*why = "with so few examples, it alone can tell how good the head is";
		return best;
	}
	*why = "it is predicted to be the quickest";
	for (enum method method = METHOD_STATISTICS; method <= METHOD_GRADIENTS; method++)
		if (forecast_head(facts, method, compression).seconds <
		    forecast_head(facts, best, compression).seconds)
			best = method;
	return best;
}

static bool link_matters_to_head(const struct planner *planner)
{
	struct plan_facts slow = *planner->facts, fast = *planner->facts;
	const char *why;

	slow.link_bytes_per_second = SLOWEST_LINK;
	fast.link_bytes_per_second = FASTEST_LINK;
	return slow.classes &&
		choose_for_head(planner, &slow, &why) != choose_for_head(planner, &fast, &why);
}

static int find_facts(struct planner *planner, struct error *err)
{
	const struct plan_input *input = planner->input;
	struct training_session *session = input->hosts.session;
	struct plan_facts *facts = &planner->plan->facts;
	const char *split = input->recipe->split;
	bool has_choice = split &&
		(input->method == ANY_METHOD || input->method == METHOD_PIPELINE ||
		 !strcmp(split, SPLIT_AUTO));
	int ret = facts_measure_hosts(facts, &input->hosts, input->recipe->coding, planner->memory,
				      err);

	if (ret)
		return ret;
	facts->classes = input->class_count;
	facts->link_bytes_per_second = session->local ? NO_LINK : FASTEST_LINK;
	if (session->local && input->assumed)
		facts_assume_usual(facts, &planner->model->graph, input->assumed, split);
	else if (!session->local && (input->assumed || has_choice))
		ret = facts_measure_link(facts, session, INFINITY, err);
	else if (!session->local && link_matters_to_head(planner))
		/* Probing must not cost much of what sending the examples themselves would. */
		ret = facts_measure_link(facts, session,
					 count_examples(facts) * (double)facts->features / 8, err);
	if (input->assumed && assumed_cluster_is_given(input->assumed))
		facts_assume(facts, input->assumed);
	return ret;
}

static int find_bottleneck(const struct planner *planner, enum method method)
{
	struct plan_store mean = facts_mean_store(planner->facts);
	struct plan_facts grown = *planner->facts;

	grown.stores = &mean;
	grown.store_count = 1;
	for (int count = 1; count <= PLAN_STORE_LIMIT; count++) {
		struct forecast forecast;

		mean.copies = count;
		forecast = forecast_head(&grown, method, planner->input->compression);
		if (forecast.tuner_seconds > forecast.store_seconds)
			return count;
	}
	return 0;
}

static int add_candidate(struct planner *planner, struct plan_candidate candidate,
			 struct error *err)
{
	struct plan *plan = planner->plan;
	struct plan_candidate *added = pool_append(planner->memory, plan->candidates, plan->count);

	if (!added)
		return error_memory(err);
	*added = candidate;
	added->bytes = planner->alone ? 0 : candidate.bytes;
	return 0;
}

static int plan_head(struct planner *planner, struct error *err)
{
	enum method chosen = choose_for_head(planner, planner->facts, &planner->plan->why);
	int ret = 0;

	for (enum method method = 0; !ret && method < METHOD_PIPELINE; method++) {
		struct forecast forecast =
			forecast_head(planner->facts, method, planner->input->compression);
		struct plan_candidate candidate = {
			.method = method,
			.bytes = forecast.bytes,
			.seconds = forecast.seconds,
			.fits = true,
			.chosen = method == chosen,
		};

		if (planner->input->assumed && !planner->alone)
			candidate.bottleneck_stores = find_bottleneck(planner, method);
		ret = add_candidate(planner, candidate, err);
	}
	return ret;
}

static bool is_better(const struct plan_candidate *a, const struct plan_candidate *b)
{
	if (a->fits != b->fits)
		return a->fits;
	return a->fits ? a->seconds < b->seconds : a->memory < b->memory;
}

/* Of the candidates from @first on. NULL if there are none. */
static struct plan_candidate *find_best(const struct plan *plan, size_t first)
{
	struct plan_candidate *best = NULL;

	for (size_t i = first; i < plan->count; i++)
		if (!best || is_better(&plan->candidates[i], best))
			best = &plan->candidates[i];
	return best;
}

/* Add the best layout for one split and method, if there is any. */
static int consider(struct planner *planner, int block, enum method method, struct error *err)
{
	const char *split = planner->model->graph.blocks[block].name;
	struct plan_candidate next = { .method = method, .split = split, .layout.block = block };
	struct plan_candidate best = { 0 };
	int fewest = 1, most = 1;

	if (method == METHOD_PIPELINE) {
		int wanted = (int)planner->recipe->stages;

		/* One stage is no pipeline, unless a pipeline is demanded and there is one host. */
		most = layout_choose_hosts(planner, &next.layout);
		fewest = planner->input->method == METHOD_PIPELINE ? MIN(most, 2) : 2;
		if (wanted) {
			fewest = wanted;
			most = MIN(wanted, most);
		}
	}
	for (int count = fewest; count <= most; count++) {
		struct forecast forecast;
		int ret;

		next.layout.stage_count = count;
		ret = layout_complete(planner, &next, err);
		if (ret < 0)
			return ret;
		if (!ret)
			continue;
		forecast = forecast_finetuning(planner, method, &next.layout);
		next.bytes = forecast.bytes;
		next.seconds = forecast.seconds;
		if (!best.split || is_better(&next, &best))
			best = next;
	}
	return best.split ? add_candidate(planner, best, err) : 0;
}

/* Timing the blocks takes seconds, and is left out if nothing depends on it. */
static int consider_split(struct planner *planner, int block, bool needs_times, struct error *err)
{
	static const enum method methods[] = { METHOD_FEATURES, METHOD_GRADIENTS, METHOD_PIPELINE };
	int only = planner->input->method, ret = 0;

	if (only == ANY_METHOD && planner->alone)
		only = METHOD_FEATURES;
	if (needs_times || only == ANY_METHOD || only == METHOD_PIPELINE)
		ret = time_blocks(planner, block, err);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(methods); i++)
		if (only == ANY_METHOD || only == (int)methods[i])
			ret = consider(planner, block, methods[i], err);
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

static int consider_splits(struct planner *planner, struct error *err)
{
	const struct graph *graph = &planner->model->graph;
	int block, ret = 0;

	if (strcmp(planner->recipe->split, SPLIT_AUTO) != 0) {
		block = split_find_block(planner->model, planner->recipe->split, err);
		return block < 0 ? block :
				   consider_split(planner, block, planner->input->assumed, err);
	}

	/* The first block's input is the photo, which stays on its store unless a user asks. */
	for (block = graph_backbone(graph).end - 1; !ret && block > 0; block--) {
		const struct plan_candidate *here, *best;
		size_t first = planner->plan->count;

		if (!has_filter(graph, block))
			continue;
		ret = consider_split(planner, block, true, err);
		here = find_best(planner->plan, first);
		best = find_best(planner->plan, 0);
		if (here && (!here->fits || here->seconds > HOPELESS * best->seconds))
			break;
	}
	return ret;
}

static int plan_finetuning(struct planner *planner, struct error *err)
{
	struct plan_store mean = facts_mean_store(planner->facts);
	struct plan_candidate *best;
	int ret;

	planner->hyperparameters =
		recipe_hyperparameters(planner->recipe, planner->facts->classes,
				       examples_trained_on(mean.copies * mean.examples));
	planner->timed = graph_backbone(&planner->model->graph).end;
	planner->costs = pool_calloc(planner->memory, planner->timed, sizeof(*planner->costs));
	if (!planner->costs)
		return error_memory(err);
	ret = consider_splits(planner, err);
	if (ret)
		return ret;
	best = find_best(planner->plan, 0);
	if (!best)
		return error_set(err, -EINVAL,
				 "there are too few hosts, or too few blocks from the split on, "
				 "for %d stages",
				 (int)planner->recipe->stages ?: 2);
	if (!best->fits)
		return error_set(err, ERROR_OVER_BUDGET,
				 "training from %s by %s needs %zuM on a host, which is over its "
				 "budget: raise --memory, choose a later --split, or divide the "
				 "blocks among more hosts with --method pipeline",
				 best->split, method_name(best->method),
				 DIV_ROUND_UP(best->memory, MIB));
	best->chosen = true;
	if (planner->plan->count > 1)
		planner->plan->why =
			"of those that fit in memory, it is predicted to be the quickest";
	return 0;
}

int planner_run(struct plan *plan, const struct plan_input *input, struct memory_pool *memory,
		struct error *err)
{
	bool is_assumed = input->assumed && assumed_cluster_is_given(input->assumed);
	struct planner planner = {
		.input = input,
		.plan = plan,
		.memory = memory,
		.facts = &plan->facts,
		.recipe = input->recipe,
		.model = input->hosts.ctx->labeller->model,
		.alone = input->hosts.session->local && !is_assumed,
	};
	int ret;

	*plan = (struct plan){ 0 };
	ret = find_facts(&planner, err);
	if (ret)
		return ret;

	/* A fine-tuning always needs a layout. Its own checks will say that it has no examples. */
	if (input->recipe->split && !input->assumed)
		plan->facts.classes = MAX(plan->facts.classes, 1);
	else if (!plan->facts.classes || !count_examples(&plan->facts))
		return 0;
	return input->recipe->split ? plan_finetuning(&planner, err) : plan_head(&planner, err);
}

const struct plan_candidate *plan_choice(const struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->candidates[i].chosen)
			return &plan->candidates[i];
	return NULL;
}

int planner_slices(double examples, size_t stores)
{
	return (int)fmin(fmax(examples / (double)stores / SLICE_EXAMPLES, 2), 1 << 20);
}
