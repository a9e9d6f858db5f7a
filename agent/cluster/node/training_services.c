// SPDX-License-Identifier: MIT
/* What a member answers about training: a store's shard, new versions, and the leader's plan. */
#include <string.h>

#include "base/log.h"
#include "cluster/node/remote_session.h"
#include "ops/plan.h"
#include "train/finetune/finetune_worker.h"

static int check_leader(struct operation_call *call, const json_t *sealed, struct error *err)
{
	const char *caller = link_peer(call_link_state(call)->link)->name;
	struct version_registry *registry = &call_link_state(call)->node->registry;
	int ret = sealed ? registry_adopt(registry, call->ctx->catalog, sealed, err) : 0;
	json_t *value = registry_value(registry);
	const char *leader = registry_leader(value);

	log_divert(NULL, NULL); /* no user is waiting for what it has to say */
	if (!ret && (!leader || strcmp(leader, caller) != 0))
		ret = error_set(err, -EACCES, "%s does not lead the cluster: %s does", caller,
				leader ?: "no tuner");
	if (!ret)
		ret = check_backbone(call->ctx, value, err);
	json_decref(value);
	return ret;
}

static const struct struct_field open_request_fields[] = {
	FIELD_JSON(struct open_request, registry, .optional = true),
	FIELD_TEXT(struct open_request, head, .check = head_check_name),
	FIELD_INT(struct open_request, memory, 0, INT64_MAX),
};

static const struct struct_field open_result_fields[] = {
	FIELD_COUNT(struct open_result, examples),
	FIELD_INT(struct open_result, last_version, 0, INT32_MAX),
	FIELD_DIGEST(struct open_result, serving),
	FIELD_JSON(struct open_result, head_state, .optional = true),
	FIELD_INT(struct open_result, intact_version, 0, INT32_MAX),
};

/* A store that lacks the serving version takes part all the same, and gets the next one whole. */
static int serve_open(struct operation_call *call, const void *request, void *result,
		      struct error *err)
{
	struct shard *shard = &call_link_state(call)->shard;
	struct catalog_context *ctx = call->ctx;
	const struct open_request *in = request;
	struct open_result *out = result;
	json_t *head_states;
	struct version serving;
	int ret;

	if (shard->ctx)
		return error_malformed(err, "a round is open already");
	ret = check_leader(call, in->registry, err);
	if (ret)
		return ret;
	follower_follow_heads(call_link_state(call)->node, ctx, &(struct error){ 0 });

	*shard = (struct shard){
		.ctx = ctx,
		.backbone = context_backbone(ctx),
		.pool = &call->host->pool,
		.memory = in->memory,
		.seconds_per_photo = *call->host->seconds_per_photo,
	};
	ret = shard_open(shard, in->head, err);
	if (ret)
		return ret;
	ret = heartbeat_describe_head_states(&head_states, ctx, err);
	if (!pool_adopt_json(call->pool, head_states))
		return error_memory(err);
	if (ret)
		return ret;
	out->examples = shard->examples.count;
	out->head_state = json_object_get(head_states, in->head);
	out->last_version = (int)fields_number(out->head_state, "last");
	ret = head_version_check_repair(&serving, ctx->catalog, shard->backbone, in->head, err);
	if (!ret && serving.training.sequence)
		out->intact_version = serving.number;
	if (ret >= 0)
		ret = update_find(ctx->catalog, shard->backbone, in->head, &serving.number,
				  &out->serving, err);
	return MIN(ret, 0);
}

const struct operation open_operation = {
	.name = "open",
	.callers = ROLE_TUNER,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &(const struct struct_type)STRUCT_TYPE(struct open_request, open_request_fields),
	.result = &(const struct struct_type)STRUCT_TYPE(struct open_result, open_result_fields),
	.run = serve_open,
};

static int send_part(void *context, const void *part, struct error *err)
{
	struct call *call = context;
	int ret = part ? call->here.emit(&call->here, part, err) : 0;

	if (ret)
		return ret;
	return call_flush(call, err);
}

int serve_shard(struct operation_call *call, const void *request, void *result, struct error *err)
{
	struct link_state *state = call_link_state(call);
	const struct shard_op *op = shard_find_op(state->shard_call.name);
	struct shard *shard = &state->shard;
	void *own;
	int ret;

	shard->send_part = send_part;
	shard->part_context = &state->call;
	ret = shard_run(shard, op, request, &own, err);
	if (!ret && op->result)
		memcpy(result, own, op->result->size);
	return ret;
}

static const struct struct_field offer_fields[] = {
	FIELD_JSON(struct offer_request, registry, .optional = true),
	FIELD_DIGEST(struct offer_request, digest),
	FIELD_STRUCT(struct offer_request, update, &head_update_type),
};

static int serve_offer(struct operation_call *call, const void *request, void *result,
		       struct error *err)
{
	const struct shard *shard = &call_link_state(call)->shard;
	const struct offer_request *in = request;
	struct head_update update = in->update;
	int ret = check_leader(call, in->registry, err);

	if (ret)
		return ret;
	if (!update.suffix.size)
		update.suffix = finetune_worker_suffix(shard->finetune_worker);
	return update_install(call->ctx->catalog, context_backbone(call->ctx), &update, &in->digest,
			      shard->state == SHARD_FINISHED ? &shard->provenance : NULL, err);
}

const struct operation offer_operation = {
	.name = "offer",
	.callers = ROLE_TUNER,
	.answerers = ROLE_BOTH,
	.request = &(const struct struct_type)STRUCT_TYPE(struct offer_request, offer_fields),
	.run = serve_offer,
};

static const struct struct_field settle_fields[] = { FIELD_COUNT(struct settle_result,
								 relabelled) };

static int serve_settle(struct operation_call *call, const void *request, void *result,
			struct error *err)
{
	struct cluster_node *node = call_link_state(call)->node;
	int ret = check_leader(call, ((const struct signed_registry *)request)->registry, err);

	if (!ret)
		ret = follower_follow_heads(node, call->ctx, err);
	if (!ret)
		ret = heartbeat_update_report(node, call->ctx, err);
	if (ret)
		return ret;
	heartbeat_announce(node, &(struct error){ 0 });

	pthread_mutex_lock(&node->following);
	((struct settle_result *)result)->relabelled = node->relabelled;
	node->relabelled = 0;
	pthread_mutex_unlock(&node->following);
	return 0;
}

const struct operation settle_operation = {
	.name = "settle",
	.callers = ROLE_TUNER,
	.answerers = ROLE_BOTH,
	.request = &signed_registry_type,
	.result = &(const struct struct_type)STRUCT_TYPE(struct settle_result, settle_fields),
	.run = serve_settle,
};

/* The planner runs on the leading tuner, with the stores for its shards. */
int serve_plan(struct operation_call *call, const void *request, void *result, struct error *err)
{
	const struct plan_request *asked = request;
	struct plan_result *answer = result;
	struct remote_session remote;
	int ret = remote_session_init(&remote, call_link_state(call)->node, call->ctx, err);

	for (bool again = !ret; again; again = ret && remote_session_drop_culprit(&remote)) {
		struct plan_hosts hosts;

		ret = remote_session_connect(&remote, asked->head, 0, err);
		hosts = remote_session_hosts(&remote);
		if (!ret)
			ret = plan_describe(answer, &hosts, asked, call->pool, err);
	}
	answer->round = pool_adopt_json(call->pool, json_object());
	if (!ret && remote_session_describe(&remote, answer->round))
		ret = error_memory(err);
	remote_session_release(&remote);
	return ret;
}
