// SPDX-License-Identifier: MIT
/* ndpipe plan */
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/facts.h"
#include "leader.h"
#include "train/examples.h"

/* Of a cluster that is described, where the options and the catalog say nothing. */
#define USUAL_EXAMPLES 10000
#define USUAL_CLASSES 100
#define USUAL_PHOTO_BYTES 3e6
#define USUAL_LINK_BITS 1e10
#define USUAL_ROUND_TRIP 0.0005

static bool is_described(const struct options *options)
{
	return options->stores || options->examples || options->classes || options->link_bits ||
		options->photo_size || options->cold;
}

/* The stores become so many copies of their mean. */
static void describe(struct plan_facts *facts, const struct options *options)
{
	struct plan_store *store = facts->stores;

	*store = planner_mean_store(facts);
	facts->store_count = 1;
	if (options->stores)
		store->copies = (double)options->stores;
	if (options->examples) {
		store->lacking *= (double)options->examples / fmax(store->examples, 1);
		store->examples = (double)options->examples;
	}
	if (options->cold)
		store->lacking = store->examples;
	if (options->photo_size)
		store->photo_bytes = (double)options->photo_size;
	if (options->classes)
		facts->class_count = options->classes;
	if (options->link_bits)
		facts->link_rate = (double)options->link_bits / 8;
}

static int show(struct run *run, const struct plan_facts *facts, bool described, bool alone,
		struct error *err)
{
	static const char *const columns[] = { "method", "bytes",   "seconds", "bottleneck_stores",
					       "chosen", "cluster", NULL };
	const char *why = "on one machine nothing crosses a network, and it trains best";
	enum method chosen = alone ? METHOD_FEATURES : planner_choose(facts, &why);
	json_t *rows = json_array();
	int ret;

	for (enum method method = 0; method < METHOD_COUNT; method++) {
		struct forecast forecast = planner_predict(facts, method);
		int bottleneck = alone ? 0 : planner_bottleneck(facts, method);

		json_array_append_new(
			rows,
			json_pack("{ss sI sf so? sb ss}", "method", method_name(method), "bytes",
				  (json_int_t)(alone ? 0 : fmin(forecast.bytes, 9e18)), "seconds",
				  forecast.seconds, "bottleneck_stores",
				  bottleneck ? json_integer(bottleneck) : NULL, "chosen",
				  method == chosen, "cluster",
				  described ? "described" : "measured"));
	}
	ret = output_list(run->options.format, columns, rows, err) ?: output_flush(err);
	log_note("the choice is %s: %s", method_name(chosen), why);
	if (described)
		log_note(
			"this is a prediction, for %s store%s with %s examples each, %s classes and a link of %.3g Mbit/s",
			text_number(facts->stores->copies), text_plural(facts->stores->copies),
			text_number(facts->stores->examples), text_number(facts->class_count),
			facts->link_rate * 8e-6);
	if (ret)
		return ret;
	return run_add_stats(run,
			     json_pack("{ss sb so}", "method", method_name(chosen), "prediction",
				       described, "facts", facts_pack(facts)),
			     err);
}

static int refuse_empty(const struct run *run, struct error *err)
{
	return error_set(
		err, -ENODATA,
		"the head '%s' has no examples: teach it, or describe a cluster with --stores, --examples and --classes",
		run->options.head ?: DEFAULT_HEAD);
}

static int count_examples(struct run *run, struct plan_facts *facts, struct error *err)
{
	struct examples examples;
	int ret = catalog_begin_read(run->catalog, err);

	examples_init(&examples, 0);
	if (!ret)
		ret = examples_list(&examples, run->catalog, &run->labeller->backbone,
				    run->options.head ?: DEFAULT_HEAD, err);
	facts->stores->examples = (double)examples.count;
	facts->class_count = examples.head.class_count;
	examples_release(&examples);
	return catalog_end(run->catalog, ret, err);
}

/* Every host is taken to be like this one, and every store's catalog like this one. */
int command_plan(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct plan_store store = { 1,
				    .photo_bytes =
					    (double)options->photo_size ?: USUAL_PHOTO_BYTES };
	struct plan_facts facts = { &store, 1, .threads = run_threads(run),
				    .compression = options->compression };
	bool described = is_described(options);
	const struct graph *graph;
	int ret;

	ret = run_open_labeller(run, NULL, err) ?: count_examples(run, &facts, err);
	ret = ret ?: planner_measure_speed(&facts.speed, &(struct crew){ facts.threads }, err);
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
	store.seconds_per_photo = described ? facts.seconds_per_photo : 0;
	store.speed = facts.speed;
	if (described)
		describe(&facts, options);
	else
		facts.seconds_per_photo = 0; /* here, central is features */
	return show(run, &facts, described, !described, err);
}

int command_plan_across(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct plan_facts facts = { .compression = options->compression };
	json_t *request =
		json_pack("{ss ss}", "kind", "facts", "head", options->head ?: DEFAULT_HEAD);
	struct parcel answer;
	int ret = leader_ask(run, request, &answer, err) ?:
		facts_unpack(&facts, json_object_get(answer.fields, "facts"), err);

	if (!ret && is_described(options))
		describe(&facts, options);
	if (!ret && !(facts.class_count && planner_mean_store(&facts).examples))
		ret = refuse_empty(run, err);
	ret = ret ?: show(run, &facts, is_described(options), false, err);
	ret = ret ?: leader_conclude(run, answer.fields, err);
	free(facts.stores);
	parcel_release(&answer);
	return ret;
}
