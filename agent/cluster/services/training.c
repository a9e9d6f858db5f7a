// SPDX-License-Identifier: MIT
/* What a member answers to the tuner that leads: a store's share of a round, and new versions. */
#include <string.h>

#include "base/log.h"
#include "cluster/node/planner_facts.h"
#include "cluster/node/internal.h"
#include "cluster/head_update.h"
#include "train/finetune/finetune_worker.h"

#define PROBE_LIMIT (16 * MIB)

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

static int send_early(struct shard *shard, json_t *fields, struct slice data, struct error *err)
{
	return call_send(&container_of(shard, struct link_state, shard)->call, fields, data, err);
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

	*shard = (struct shard){ ctx,
				 context_backbone(ctx),
				 &host->pool,
				 fields_number(call->request->fields, "memory"),
				 host->file_size_limit,
				 send_early };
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

/* After a failure the shard is in no state to answer more. */
int serve_shard(struct call *call, struct error *err)
{
	struct shard *shard = &call_link_state(call)->shard;
	int ret = shard_answer(shard, call->request, &call->result, err);

	if (ret) {
		shard_release(shard);
		*shard = (struct shard){ 0 };
	}
	return ret;
}

static int serve_measure(struct call *call, struct error *err)
{
	uint64_t coding = fields_number(call->request->fields, "coding");
	struct shard *shard = &call_link_state(call)->shard;
	struct plan_store store;

	if (!shard->ctx || coding >= CODING_COUNT)
		return error_malformed(err, "no round is open, or the coding is unknown");
	return planner_survey(&store, shard, (int)coding, *call->node->host->seconds_per_photo, err) ?:
		call_return(call, facts_pack_store(&store), err);
}

static int serve_probe(struct call *call, struct error *err)
{
	size_t size = MIN((size_t)fields_number(call->request->fields, "size"), PROBE_LIMIT);
	void *filler = bytes_extend(&call->result.data, size);

	if (filler)
		memset(filler, 0, size);
	return 0;
}

/* It is stored, and serves only once the version registry says so. A shard that has the tuned suffix is not sent it again. */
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
		ret = update_install(call->ctx->catalog, context_backbone(call->ctx), &update,
				     &digest,
				     shard->stage == SHARD_FINISHED ? &shard->receipt : NULL, err);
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
	{ "measure",	serve_measure,	ROLE_TUNER,		ROLE_STORE },
	{ "probe",	serve_probe,	ROLE_TUNER,		ROLE_STORE },
	{ "offer",	serve_offer,	ROLE_TUNER,		ROLE_BOTH },
	{ "settle",	serve_settle,	ROLE_TUNER,		ROLE_BOTH },
	{ "facts",	serve_facts,	ROLES_IN_CHARGE,	ROLE_TUNER },
	{ "relabel",	serve_relabel,	ROLES_IN_CHARGE,	ROLE_STORE, true },
	{ "compute",	serve_compute,	ROLE_STORE,		ROLE_TUNER },
	{ 0 },
};
/* clang-format on */
