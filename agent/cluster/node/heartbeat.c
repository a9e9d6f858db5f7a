// SPDX-License-Identifier: MIT
/*
 * Keeping a node in the key-value store: its report, and a tuner's lease. Nothing slow may hold
 * this thread up.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/teaching/batches.h"
#include "cluster/node/remote_session.h"
#include "exchange/records.h"
#include "train/drift.h"

#define LEASE_KEY "lease"
#define BEATS_PER_LEASE 4

int check_backbone_key(const struct catalog_context *ctx, const char *model, const char *key,
		       struct error *err)
{
	const struct backbone *backbone = context_backbone(ctx);
	const char *cause = ", with other weights, another fit or another use of int8";
	char hex[DIGEST_HEX_SIZE];

	if (!strcmp(digest_to_hex(&backbone->key, hex), key))
		return 0;
	return error_set(err, -EMEDIUMTYPE,
			 "its backbone is %.300s (fit %s, key %.12s), and the tuner's is "
			 "%.300s (key %.12s)%s: see 'ndpipe model use --cluster'",
			 backbone->model, fit_name(backbone->fit), hex, model, key,
			 strcmp(model, backbone->model) ? "" : cause);
}

int check_backbone(const struct catalog_context *ctx, const json_t *fields, struct error *err)
{
	return check_backbone_key(ctx, fields_text(fields, "model"),
				  fields_text(fields, "backbone"), err);
}

int heartbeat_describe_head_states(json_t **described, struct catalog_context *ctx,
				   struct error *err)
{
	struct head_state *head_states = NULL;
	size_t count = 0;
	int ret = catalog_begin_read(ctx->catalog, err);

	if (!ret)
		ret = head_states_list(ctx->catalog, &head_states, &count, err);

	*described = json_object();
	for (size_t i = 0; !ret && i < count; i++) {
		struct head_progress progress;
		json_t *entry;

		ret = head_progress_find(&progress, ctx->catalog, context_backbone(ctx),
					 &head_states[i], err);
		if (ret)
			break;
		entry = json_pack(
			"{sI sI si si sb sb si sI}", "taught", (json_int_t)progress.counts.taught,
			"pending", (json_int_t)progress.pending, "latest", progress.latest.number,
			"last", progress.head_state.last_version, "errors", progress.error_drift,
			"shift", progress.feature_drift, "kind", head_states[i].kind, "kind_chosen",
			(json_int_t)head_states[i].kind_chosen);
		if (json_object_set_new(*described, head_states[i].head, entry))
			ret = error_memory(err);
		else
			ret = taint_describe(entry, ctx, head_states[i].head, err);
	}
	free(head_states);
	return catalog_end(ctx->catalog, ret, err);
}

static int describe_heads(json_t *heads, json_t *head_states, struct catalog_context *ctx,
			  struct error *err)
{
	const char *name;
	json_t *head_state;

	json_object_foreach(head_states, name, head_state) {
		char hex[DIGEST_HEX_SIZE];
		struct digest digest;
		int version = 0;
		int ret = update_find(ctx->catalog, context_backbone(ctx), name, &version, &digest,
				      err);

		if (ret > 0 &&
		    json_object_set_new(heads, name,
					json_pack("{si ss}", "version", version, "digest",
						  digest_to_hex(&digest, hex))))
			ret = error_memory(err);
		if (ret < 0)
			return ret;
	}
	return 0;
}

static json_t *make_report(struct cluster_node *node, const struct catalog_context *ctx,
			   json_t *head_states, json_t *heads, int64_t batch)
{
	const struct gpu *gpu = labeller_gpu(ctx->labeller);
	json_t *registry = registry_value(&node->registry), *report;
	struct error problem;
	char hex[DIGEST_HEX_SIZE];
	bool differs =
		json_object_get(registry, "backbone") && check_backbone(ctx, registry, &problem);

	report = json_pack(
		"{so ss ss ss so* sO sO sI sI sI}", "model",
		records_string(context_backbone(ctx)->model), "backbone",
		digest_to_hex(&context_backbone(ctx)->key, hex), "device",
		gpu ? gpu->facts.name : "cpu", "precision", labeller_precision(ctx->labeller),
		"problem", differs ? records_string(problem.message) : NULL, "heads", heads,
		"courses", head_states, "epoch", (json_int_t)fields_number(registry, "epoch"),
		"serial", (json_int_t)fields_number(registry, "serial"), "batch",
		(json_int_t)batch);
	json_decref(registry);
	return report;
}

int heartbeat_update_report(struct cluster_node *node, struct catalog_context *ctx,
			    struct error *err)
{
	json_t *head_states, *heads = json_object(), *report;
	const char *problem;
	int64_t batch;
	int ret;

	pthread_mutex_lock(&node->announcing);
	ret = heartbeat_describe_head_states(&head_states, ctx, err);
	if (ret)
		goto out;
	ret = describe_heads(heads, head_states, ctx, err);
	if (ret)
		goto out;
	ret = batches_last_number(ctx->catalog, &batch, err);
	if (ret)
		goto out;
	report = make_report(node, ctx, head_states, heads, batch);
	if (!report) {
		ret = error_memory(err);
		goto out;
	}
	problem = fields_text(report, "problem");

	pthread_mutex_lock(&node->lock);
	if (*problem && strcmp(problem, fields_text(node->report, "problem")) != 0)
		log_warning("%s is refused by the tuner: %s", node_name(node), problem);
	json_decref(node->report);
	node->report = report;
	pthread_mutex_unlock(&node->lock);
out:
	pthread_mutex_unlock(&node->announcing);
	json_decref(head_states);
	json_decref(heads);
	return ret;
}

int heartbeat_announce(struct cluster_node *node, struct error *err)
{
	json_t *report, *obstacle = NULL, *state;
	int ret;

	pthread_mutex_lock(&node->lock);
	report = json_deep_copy(node->report);
	for (int i = 0; !obstacle && i < QUEUE_COUNT; i++)
		if (*node->obstacles[i].message)
			obstacle = records_string(node->obstacles[i].message);
	pthread_mutex_unlock(&node->lock);
	state = json_pack("{sI sI sb sb so*}", "work", (json_int_t)*node->host->work, "forgotten",
			  (json_int_t)node->mirror.serial, "leader", node->epoch && node->has_lease,
			  "behind", (int)node->mirror.behind, "obstacle", obstacle);
	if (json_object_update_new(report, state))
		ret = error_memory(err);
	else
		ret = cluster_announce(node->cluster, node->role, &node->endpoint, report, err);
	json_decref(report);
	return ret;
}

static int try_lease(struct cluster_node *node, struct error *err)
{
	json_t *holder, *own = json_pack("{ss}", "name", node_name(node));
	struct kv_store *kv = node->cluster->kv;
	uint64_t revision;
	int ret = kv_get(kv, BUCKET_EXPIRING, LEASE_KEY, &holder, &revision, err);
	bool available = !ret || json_equal(holder, own);

	if (available)
		ret = kv_swap(kv, BUCKET_EXPIRING, LEASE_KEY, own, &revision, err);
	json_decref(holder);
	json_decref(own);
	return ret < 0 ? ret : available;
}

/*
 * While NATS is down nobody else can take the lease, nor can the holder publish; so it carries on.
 */
int heartbeat_hold_lease(struct cluster_node *node, struct error *err)
{
	int ret = node->role & ROLE_TUNER ? try_lease(node, err) : 0;

	if (ret == -ESTALE) /* another tuner, or our own other thread, wrote first */
		ret = try_lease(node, err);
	if (ret < 0)
		return ret == -ESTALE ? node->has_lease : ret;
	if (atomic_exchange(&node->has_lease, ret) == ret)
		return ret;
	if (ret)
		kv_wake(node->cluster->kv);
	else
		remote_session_interrupt(node);
	return ret;
}

static void give_up_lease(struct cluster_node *node)
{
	struct error ignored;

	if (!atomic_exchange(&node->has_lease, false))
		return;
	remote_session_interrupt(node);
	if (try_lease(node, &ignored) > 0)
		kv_erase(node->cluster->kv, BUCKET_EXPIRING, LEASE_KEY, &ignored);
}

static void follow_role(struct cluster_node *node)
{
	enum role role = (peers_own_role(&node->cluster->peers) & node->allowed) ?: node->allowed;

	if (atomic_exchange(&node->role, role) != role)
		log_note("%s now has the role %s", node_name(node), role_name(role));
	if (!(role & ROLE_TUNER))
		give_up_lease(node);
}

void *heartbeat_run(void *argument)
{
	struct cluster_node *node = argument;
	struct kv_store *kv = node->cluster->kv;
	struct error err, earlier = { 0 };
	uint64_t heard = 0;

	while (!node_stopped(node)) {
		double next = clock_seconds() + node_lease(node) / BEATS_PER_LEASE;
		int ret;

		follow_role(node);
		ret = heartbeat_hold_lease(node, &err);
		if (ret >= 0)
			ret = heartbeat_announce(node, &err);
		if (ret >= 0 && *earlier.message)
			log_note("NATS answers again");
		node_complain(node, ret, &err, &earlier);

		/* After a failure, the return of NATS ends the wait. */
		while (!node_stopped(node) && clock_seconds() < next)
			if (kv_wait(kv, &heard, next - clock_seconds()) && ret < 0)
				break;
	}

	give_up_lease(node);
	return NULL;
}
