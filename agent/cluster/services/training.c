// SPDX-License-Identifier: MIT
/* What a member answers to the tuner that leads: a store's share of a round, and new versions. */
#include <string.h>

#include "base/log.h"
#include "cluster/node/internal.h"
#include "cluster/head_update.h"
#include "rpc/codec.h"
#include "train/finetune/finetune_worker.h"

/* The request brings the version registry along, so a round needs nothing of NATS. */
static int check_leader(struct call *call, struct error *err)
{
	const char *caller = link_peer(call->link)->name;
	struct version_registry *registry = &call->node->registry;
	json_t *sealed = json_object_get(call->request->fields, "ledger"), *value;
	int ret = sealed ? registry_adopt(registry, call->ctx->catalog, sealed, err) : 0;

	log_divert(NULL, NULL); /* no user is waiting for what it has to say */
	value = registry_value(registry);
	if (!ret && strcmp(registry_leader(value) ?: "", caller) != 0)
		ret = error_set(err, -EACCES, "%s does not lead the cluster: %s does", caller,
				registry_leader(value) ?: "no tuner");
	ret = ret ?: check_backbone(call->ctx, value, err);
	json_decref(value);
	return ret;
}

/* A store that lacks the serving version takes part all the same, and gets the next one whole. */
static int serve_open(struct call *call, struct error *err)
{
	const char *head = fields_text(call->request->fields, "head");
	struct shard *shard = &call_link_state(call)->shard;
	struct node_host *host = call->node->host;
	struct catalog_context *ctx = call->ctx;
	struct digest digest = { 0 };
	char hex[DIGEST_HEX_SIZE];
	json_t *head_states = NULL;
	int serving = 0, ret;

	if (shard->ctx || head_check_name(head, err))
		return error_malformed(err, "a round is open already, or names no head");
	ret = check_leader(call, err);
	if (ret)
		return ret;
	follower_follow_heads(call->node, ctx, &(struct error){ 0 });

	*shard = (struct shard){
		.ctx = ctx,
		.backbone = context_backbone(ctx),
		.pool = &host->pool,
		.memory = fields_number(call->request->fields, "memory"),
		.seconds_per_photo = *host->seconds_per_photo,
	};
	ret = shard_open(shard, head, err) ?:
					     heartbeat_describe_head_states(&head_states, ctx, err);
	ret = ret ?: update_find(ctx->catalog, shard->backbone, head, &serving, &digest, err);
	if (ret >= 0)
		ret = call_return(call,
				  json_pack("{sI sO* ss}", "examples",
					    (json_int_t)shard->examples.count, "course",
					    json_object_get(head_states, head), "serving",
					    digest_to_hex(&digest, hex)),
				  err);
	json_decref(head_states);
	return ret;
}

struct shard_reply {
	struct call *call;
	const struct shard_op *op;
};

static int send_part(void *context, const void *part, struct error *err)
{
	const struct shard_reply *reply = context;
	struct bytes data = { 0 };
	int ret;

	if (part)
		codec_encode(&data, reply->op->part, part);
	if (data.failed)
		ret = error_memory(err);
	else
		ret = call_send(reply->call, json_pack("{ss}", "kind", "part"), bytes_slice(&data),
				err);
	bytes_release(&data);
	return ret;
}

/* After a failure the shard is in no state to run more, so it is released. */
int serve_shard(struct call *call, struct error *err)
{
	const struct shard_op *op = shard_find_op(message_kind(call->request));
	struct shard *shard = &call_link_state(call)->shard;
	struct memory_pool pool = { 0 };
	void *request, *result;
	int ret;

	if (!op)
		return error_malformed(err, "a shard has no such operation");
	shard->send_part = send_part;
	shard->part_context = &(struct shard_reply){ .call = call, .op = op };
	request = pool_calloc(&pool, 1, op->request ? op->request->size : 0);
	if (!request)
		return error_memory(err);
	ret = codec_decode(bytes_slice(&call->request->data), op->request, request, &pool, err);
	if (!ret)
		ret = shard_run(shard, op, request, &result, err);
	if (!ret)
		codec_encode(&call->result.data, op->result, result);
	else
		shard_release(shard);
	pool_release(&pool);
	return ret;
}

/*
 * It is stored, and serves only once the version registry says so. A shard that has the tuned
 * suffix is not sent it again.
 */
static int serve_offer(struct call *call, struct error *err)
{
	const struct shard *shard = &call_link_state(call)->shard;
	struct message update = { call->request->fields };
	struct slice suffix = finetune_worker_suffix(shard->finetune_worker);
	struct digest digest;
	int ret;

	if (!digest_from_hex(&digest, fields_text(update.fields, "digest")))
		return error_malformed(err, "a version has no digest");
	bytes_add(&update.data, call->request->data.data, call->request->data.size);
	bytes_add(&update.data, suffix.data, suffix.size);
	ret = update.data.failed ? error_memory(err) : check_leader(call, err);
	if (!ret)
		ret = update_install(
			call->ctx->catalog, context_backbone(call->ctx), &update, &digest,
			shard->state == SHARD_FINISHED ? &shard->provenance : NULL, err);
	bytes_release(&update.data);
	return ret;
}

static int serve_settle(struct call *call, struct error *err)
{
	struct cluster_node *node = call->node;
	int ret = check_leader(call, err) ?: follower_follow_heads(node, call->ctx, err);
	uint64_t relabelled;

	ret = ret ?: heartbeat_update_report(node, call->ctx, err);
	if (ret)
		return ret;
	heartbeat_announce(node, &(struct error){ 0 });

	pthread_mutex_lock(&node->following);
	relabelled = node->relabelled;
	node->relabelled = 0;
	pthread_mutex_unlock(&node->following);
	return call_return(call, json_pack("{sI}", "relabelled", (json_int_t)relabelled), err);
}

/* clang-format off */
const struct service_entry training_services[] = {
	{ "open",	serve_open,	ROLE_TUNER,		ROLE_STORE, true },
	{ "offer",	serve_offer,	ROLE_TUNER,		ROLE_BOTH },
	{ "settle",	serve_settle,	ROLE_TUNER,		ROLE_BOTH },
	{ "facts",	serve_facts,	ROLES_IN_CHARGE,	ROLE_TUNER },
	{ "relabel",	serve_relabel,	ROLES_IN_CHARGE,	ROLE_STORE, true },
	{ "compute",	serve_compute,	ROLE_STORE,		ROLE_TUNER },
	{ 0 },
};
/* clang-format on */
