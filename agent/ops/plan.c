// SPDX-License-Identifier: MIT
#include "ops/plan.h"

#include <math.h>

#include "engine/backward/backprop.h"
#include "ops/common_types.h"
#include "train/shard_table.h"

static const struct struct_field request_fields[] = {
	FIELD_HEAD(struct plan_request, head),
	FIELD_STRUCT(struct plan_request, recipe, &recipe_type),
	FIELD_INT(struct plan_request, compression, 0, COMPRESSION_COUNT - 1),
	FIELD_STRUCT(struct plan_request, assumed, &assumed_cluster_type),
};
static const struct struct_type request_type = STRUCT_TYPE(struct plan_request, request_fields);

static const struct struct_field candidate_fields[] = {
	FIELD_INT(struct plan_candidate, method, 0, METHOD_COUNT - 1),
	FIELD_FLOAT(struct plan_candidate, bytes, 0, INFINITY),
	FIELD_FLOAT(struct plan_candidate, seconds, 0, INFINITY),
	FIELD_BOOL(struct plan_candidate, fits),
	FIELD_BOOL(struct plan_candidate, chosen),
	FIELD_COUNT(struct plan_candidate, bottleneck_stores),
	FIELD_TEXT(struct plan_candidate, split, .optional = true),
	FIELD_COUNT(struct plan_candidate, layout.stage_count),
	FIELD_COUNT(struct plan_candidate, memory),
};
static const struct struct_type candidate_type =
	STRUCT_TYPE(struct plan_candidate, candidate_fields);

static const struct struct_field result_fields[] = {
	FIELD_STRUCT(struct plan_result, plan.facts, &plan_facts_type),
	FIELD_LIST(struct plan_result, plan.candidates, plan.count, &candidate_type),
	FIELD_TEXT(struct plan_result, plan.why),
	FIELD_COUNT(struct plan_result, stores),
	FIELD_JSON(struct plan_result, round, .optional = true),
};
static const struct struct_type result_type = STRUCT_TYPE(struct plan_result, result_fields);

static int run_planner(struct plan *plan, struct plan_input *input, struct memory_pool *memory,
		       struct error *err)
{
	struct training_session *session = input->hosts.session;
	int ret = 0;

	if (session->local)
		input->class_count = session->local->examples.head.class_count;
	else
		ret = train_count_classes(&input->class_count, session, err);
	if (ret)
		return ret;
	return planner_run(plan, input, memory, err);
}

int plan_training(struct train_options *options, const struct plan_hosts *hosts, bool any_method,
		  const char **why, struct error *err)
{
	struct plan_input input = {
		.hosts = *hosts,
		.recipe = &options->recipe,
		.compression = options->compression,
		.method = any_method ? ANY_METHOD : (int)options->method,
	};
	const struct plan_candidate *choice;
	struct memory_pool memory = { 0 };
	struct plan plan;
	int ret;

	if (!options->recipe.split && !any_method)
		return 0;
	ret = run_planner(&plan, &input, &memory, err);
	choice = ret ? NULL : plan_choice(&plan);
	if (choice) {
		options->method = choice->method;
		options->layout = choice->layout;
		*why = plan.why;
	}
	pool_release(&memory);
	return ret;
}

int plan_describe(struct plan_result *result, const struct plan_hosts *hosts,
		  const struct plan_request *request, struct memory_pool *memory, struct error *err)
{
	struct plan_input input = {
		.hosts = *hosts,
		.recipe = &request->recipe,
		.compression = request->compression,
		.method = ANY_METHOD,
		.assumed = &request->assumed,
	};
	struct plan *plan = &result->plan;
	int ret;

	*plan = (struct plan){ 0 };
	ret = run_planner(plan, &input, memory, err);
	if (ret == ERROR_OVER_BUDGET && plan->count)
		plan->why = pool_copy_text(memory, err->message);
	else if (ret)
		return ret;
	plan->why = plan->why ?: "there is no other";
	result->stores = (size_t)request->assumed.stores ?: hosts->session->count;
	return memory->failed ? error_memory(err) : 0;
}

static int plan_here(struct operation_call *call, const void *request, void *result,
		     struct error *err)
{
	struct shard shard = { .ctx = call->ctx,
			       .backbone = &call->ctx->labeller->backbone,
			       .pool = &call->host->pool };
	struct training_session session = { .count = 1, .local = &shard };
	struct plan_hosts hosts = { .session = &session, .ctx = shard.ctx, .pool = shard.pool };
	int ret = shard_open(&shard, ((const struct plan_request *)request)->head, err);

	if (!ret)
		ret = plan_describe(result, &hosts, request, call->pool, err);
	shard_release(&shard);
	return ret;
}

const struct operation plan_operation = {
	.name = "plan",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_TUNER,
	.request = &request_type,
	.result = &result_type,
	.run = plan_here,
};
