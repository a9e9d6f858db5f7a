// SPDX-License-Identifier: MIT
/* ndpipe plan */
#include <math.h>

#include "base/log.h"
#include "base/text.h"
#include "engine/backward/backprop.h"
#include "ops/common_types.h"
#include "ops/plan.h"
#include "tools/ndpipe/hosts.h"

static const char *const head_columns[] = { "method", "bytes",	 "seconds", "bottleneck_stores",
					    "chosen", "cluster", NULL };
static const char *const split_columns[] = { "method", "split", "stages", "bytes",   "seconds",
					     "memory", "fits",	"chosen", "cluster", NULL };

static json_t *describe(const struct plan_candidate *candidate, const char *cluster)
{
	json_int_t bytes = (json_int_t)fmin(candidate->bytes, 9e18);
	int bottleneck = candidate->bottleneck_stores;

	if (!candidate->split)
		return json_pack("{ss sI sf so? sb ss}", "method", method_name(candidate->method),
				 "bytes", bytes, "seconds", candidate->seconds, "bottleneck_stores",
				 bottleneck ? json_integer(bottleneck) : NULL, "chosen",
				 candidate->chosen, "cluster", cluster);
	return json_pack("{ss ss si sI sf sI sb sb ss}", "method", method_name(candidate->method),
			 "split", candidate->split, "stages", candidate->layout.stage_count,
			 "bytes", bytes, "seconds", candidate->seconds, "memory",
			 (json_int_t)candidate->memory, "fits", candidate->fits, "chosen",
			 candidate->chosen, "cluster", cluster);
}

static int show(struct run *run, const struct plan_result *result, struct error *err)
{
	bool assumed = assumed_cluster_is_given(&run->options.assumed);
	const struct plan *plan = &result->plan;
	const struct plan_candidate *choice = plan_choice(plan);
	const struct plan_facts *facts = &plan->facts;
	json_t *rows;
	int ret;

	if (!plan->count || !facts->store_count)
		return error_set(err, -ENODATA,
				 "the head '%s' has no examples: teach it, or describe a cluster "
				 "with --stores, --examples and --classes",
				 run->options.head ?: DEFAULT_HEAD);
	rows = json_array();
	for (size_t i = 0; i < plan->count; i++)
		json_array_append_new(
			rows, describe(&plan->candidates[i], assumed ? "described" : "measured"));
	ret = output_list(run->options.format,
			  run->options.recipe.split ? split_columns : head_columns, rows, err);
	if (ret)
		return ret;
	if (!choice)
		return error_set(err, ERROR_OVER_BUDGET, "%s", plan->why);

	log_note("the choice is %s%s%s: %s", method_name(choice->method),
		 choice->split ? " from " : "", choice->split ?: "", plan->why);
	if (assumed)
		log_note("this is a prediction, for %s store%s with %s examples each, %s classes "
			 "and a link of %.3g Mbit/s",
			 text_number(result->stores), text_plural(result->stores),
			 text_number(facts->stores->examples), text_number(facts->classes),
			 facts->link_bytes_per_second * 8e-6);
	return run_add_stats(run,
			     json_pack("{ss ss* sb so}", "method", method_name(choice->method),
				       "split", choice->split, "prediction", assumed, "facts",
				       struct_to_json(&plan_facts_type, facts)),
			     err);
}

int command_plan(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct plan_request request = {
		.head = options->head ?: DEFAULT_HEAD,
		.recipe = options->recipe,
		.compression = options->compression,
		.assumed = options->assumed,
	};
	struct plan_result result = { 0 };
	int ret = options->cluster ? run_open_cluster(run, err) : run_open_labeller(run, NULL, err);

	if (!ret)
		ret = options->cluster ? head_check_name(request.head, err) :
					 run_check_split(run, err);
	if (!ret)
		ret = run_call_leader(run, &plan_operation, &request, &result, err);
	if (!ret)
		ret = show(run, &result, err);
	if (!ret && result.round)
		ret = run_report_session(run, result.round, err);
	return ret;
}
