// SPDX-License-Identifier: MIT
/* ndpipe plan */
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/node/planner_facts.h"
#include "tools/ndpipe/leader.h"
#include "train/finetune/finetune_worker.h"
#include "train/plan/finetune_planner.h"
#include "train/shard_table.h"

/* Of a cluster that is described, where the options and the catalog say nothing. */
#define USUAL_EXAMPLES 10000
#define USUAL_CLASSES 100
#define USUAL_PHOTO_BYTES 3e6
#define USUAL_LINK_BITS 1e10
#define USUAL_ROUND_TRIP 0.0005

static int conclude(struct run *run, const struct plan_facts *facts, json_t *choice,
		    struct error *err)
{
	bool described = supposition_is_given(&run->options.supposition);

	if (described)
		log_note("this is a prediction, for %s store%s with %s examples each, %s classes "
			 "and a link of %.3g Mbit/s",
			 text_number(facts->stores->copies), text_plural(facts->stores->copies),
			 text_number(facts->stores->examples), text_number(facts->class_count),
			 facts->link_rate * 8e-6);
	return run_add_stats(run, choice, err) ?:
						 run_add_stats(
							 run,
							 json_pack("{sb so}", "prediction", described, "facts", facts_pack(facts)),
							 err);
}

static const char *name_cluster(const struct run *run)
{
	return supposition_is_given(&run->options.supposition) ? "described" : "measured";
}

/* @plan is as strategy_advise() makes it. */
static int show_deep(struct run *run, const struct plan_facts *facts, const json_t *plan,
		     struct error *err)
{
	static const char *const columns[] = { "method", "split", "stages", "bytes",   "seconds",
					       "memory", "fits",  "chosen", "cluster", NULL };
	json_t *rows = json_object_get(plan, "candidates"), *chosen = NULL, *row;
	size_t i;
	int ret;

	json_array_foreach(rows, i, row) {
		json_object_set_new(row, "cluster", json_string(name_cluster(run)));
		chosen = json_is_true(json_object_get(row, "chosen")) ? row : chosen;
	}
	ret = output_list(run->options.format, columns, json_incref(rows), err) ?:
										  output_flush(err);
	if (ret || !chosen)
		return ret ?: error_set(err, ERROR_OVER_BUDGET, "%s", fields_text(plan, "why"));
	log_note("the choice is %s from %s: %s", fields_text(chosen, "method"),
		 fields_text(chosen, "split"), fields_text(plan, "why"));
	return conclude(run, facts,
			json_pack("{ss ss}", "method", fields_text(chosen, "method"), "split",
				  fields_text(chosen, "split")),
			err);
}

static int plan_deeply(struct run *run, const struct plan_facts *facts, bool alone,
		       struct error *err)
{
	struct strategy strategy = { run->labeller->model,
				     &run->options.recipe,
				     facts,
				     &(struct thread_pool){ facts->threads },
				     -1,
				     alone,
				     true };
	json_t *plan;
	int ret = strategy_advise(&plan, &strategy, err) ?: show_deep(run, facts, plan, err);

	json_decref(plan);
	return ret;
}

static int show(struct run *run, const struct plan_facts *facts, bool alone, struct error *err)
{
	static const char *const columns[] = { "method", "bytes",   "seconds", "bottleneck_stores",
					       "chosen", "cluster", NULL };
	const char *why = "on one machine nothing crosses a network, and it trains best";
	enum method chosen = alone ? METHOD_FEATURES : planner_choose(facts, &why);
	json_t *rows = json_array();
	int ret;

	for (enum method method = 0; method < METHOD_PIPELINE; method++) {
		struct forecast forecast = planner_predict(facts, method);
		int bottleneck = alone ? 0 : planner_bottleneck(facts, method);

		json_array_append_new(
			rows,
			json_pack("{ss sI sf so? sb ss}", "method", method_name(method), "bytes",
				  (json_int_t)(alone ? 0 : fmin(forecast.bytes, 9e18)), "seconds",
				  forecast.seconds, "bottleneck_stores",
				  bottleneck ? json_integer(bottleneck) : NULL, "chosen",
				  method == chosen, "cluster", name_cluster(run)));
	}
	ret = output_list(run->options.format, columns, rows, err) ?: output_flush(err);
	log_note("the choice is %s: %s", method_name(chosen), why);
	return ret ?: conclude(run, facts, json_pack("{ss}", "method", method_name(chosen)), err);
}

static int refuse_empty(const struct run *run, struct error *err)
{
	return error_set(err, -ENODATA,
			 "the head '%s' has no examples: teach it, or describe a cluster with "
			 "--stores, --examples and --classes",
			 run->options.head ?: DEFAULT_HEAD);
}

static int count_examples(struct run *run, struct plan_facts *facts, struct error *err)
{
	const struct options *options = &run->options;
	struct shard shard = { run_context(run), &run->labeller->backbone };
	int ret = shard_open(&shard, options->head ?: DEFAULT_HEAD, err);

	facts->stores->examples = (double)shard.examples.count;
	facts->class_count = shard.examples.head.class_count;
	if (!ret && options->recipe.split)
		ret = planner_find_caches(&shard, options->recipe.coding, &facts->stores->cached,
					  err);
	shard_release(&shard);
	return ret;
}

/* Every host is taken to be like this one, and every store's catalog like this one. */
int command_plan(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct plan_store store = { 1,
				    .photo_bytes = (double)options->supposition.photo_size ?:
					    USUAL_PHOTO_BYTES,
				    .memory = (double)recipe_memory(0) };
	struct plan_facts facts = { &store, 1, .threads = run_threads(run),
				    .compression = options->compression };
	bool described = supposition_is_given(&options->supposition);
	const struct graph *graph;
	int ret;

	ret = run_open_labeller(run, NULL, err) ?: run_check_split(run, err);
	ret = ret ?: count_examples(run, &facts, err);
	ret = ret ?:
		    planner_measure_speed(&facts.speed, &(struct thread_pool){ facts.threads }, err);
	if (ret || (!described && !facts.class_count))
		return ret ?: refuse_empty(run, err);

	graph = &run->labeller->model->graph;
	facts.feature_count = run->labeller->backbone.feature_count;
	facts.class_count = facts.class_count ?: USUAL_CLASSES;
	facts.seconds_per_photo =
		planner_photo_seconds((double)graph_operation_count(graph, graph_backbone(graph)),
				      store.photo_bytes, facts.speed, facts.threads);
	facts.link_rate = described ? USUAL_LINK_BITS / 8 : 1e18;
	facts.round_trip = described ? USUAL_ROUND_TRIP : 0;
	store.examples = store.examples ?: USUAL_EXAMPLES;
	store.seconds_per_photo = described || options->recipe.split ? facts.seconds_per_photo : 0;
	store.speed = facts.speed;
	if (described)
		planner_suppose(&facts, &options->supposition);
	else
		facts.seconds_per_photo = 0; /* here, central is features */
	return (options->recipe.split ? plan_deeply : show)(run, &facts, !described, err);
}

int command_plan_across(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct plan_facts facts = { .compression = options->compression };
	json_t *request = facts_request(options->head ?: DEFAULT_HEAD, &options->recipe,
					options->compression, &options->supposition);
	struct message answer;
	int ret = leader_ask(run, request, &answer, err) ?:
		facts_unpack(&facts, json_object_get(answer.fields, "facts"), err);

	if (!ret && supposition_is_given(&options->supposition))
		planner_suppose(&facts, &options->supposition);
	if (!ret && !(facts.class_count && planner_mean_store(&facts).examples))
		ret = refuse_empty(run, err);
	if (!ret)
		ret = options->recipe.split ? show_deep(run, &facts, answer.fields, err) :
					      show(run, &facts, false, err);
	ret = ret ?: leader_conclude(run, answer.fields, err);
	free(facts.stores);
	message_release(&answer);
	return ret;
}
