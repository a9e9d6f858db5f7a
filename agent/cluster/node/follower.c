// SPDX-License-Identifier: MIT
/*
 * Bringing a catalog up to what the cluster has decided, whether or not its agent was there at the
 * time.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/taught_labels.h"
#include "cluster/leader_call.h"
#include "cluster/node/remote_session.h"
#include "cluster/shared_vocabulary.h"
#include "ingest/trained_heads.h"
#include "ops/model/use.h"
#include "ops/versions.h"

#define CHECKS_PER_LEASE 4

static int fetch_from(struct cluster_node *node, struct catalog_context *ctx, const char *member,
		      const struct update_request *request, const struct digest *digest,
		      struct error *err)
{
	struct memory_pool pool = { 0 };
	struct head_update update;
	struct single_call call = {
		.operation = &update_operation,
		.request = request,
		.result = &update,
		.pool = &pool,
	};
	int ret = member_call(node->cluster, member, ROLE_BOTH, &call, err);

	if (!ret)
		ret = update_install(ctx->catalog, context_backbone(ctx), &update, digest, NULL,
				     err);
	pool_release(&pool);
	if (ret == ERROR_MALFORMED)
		log_warning("refused %s: %s", member, err->message);
	return ret ? error_wrap(err, ret, "%s", member) : 0;
}

/* Tuners are asked first, since they have every version with its validation weights. */
static int fetch(struct cluster_node *node, struct catalog_context *ctx,
		 struct update_request *request, const struct digest *digest, struct error *err)
{
	struct member *members;
	size_t count;
	int ret = update_find(ctx->catalog, context_backbone(ctx), request->head, &request->base,
			      &request->base_digest, err);

	if (ret < 0)
		return ret;
	if (!ret)
		request->base = 0;
	ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, err);
	if (ret)
		goto out;
	ret = error_set(err, -ENOENT, "no other member is present");
	for (size_t i = 0; ret && !node_stopped(node) && i < 2 * count; i++) {
		const struct member *member = &members[i % count];

		if (member->present && !(member->role & ROLE_TUNER) == (i >= count) &&
		    strcmp(member->name, node_name(node)) != 0)
			ret = fetch_from(node, ctx, member->name, request, digest, err);
	}
out:
	members_free(members, count);
	if (ret)
		error_prefix(err, "cannot get version %d of the head '%s' yet", request->version,
			     request->head);
	return ret;
}

/* Make sure that the catalog has the version that the registry's @entry names. */
static int obtain(struct cluster_node *node, struct catalog_context *ctx, const char *head,
		  const json_t *entry, struct error *err)
{
	struct update_request request = {
		.head = head,
		.version = (int)fields_number(entry, "version"),
		.with_validation = node->role & ROLE_TUNER,
	};
	struct digest wanted, present;
	int ret;

	if (request.version < 1 || !digest_from_hex(&wanted, fields_text(entry, "digest")))
		return error_malformed(err, "the ledger names a version without its digest");
	ret = update_find(ctx->catalog, context_backbone(ctx), head, &request.version, &present,
			  err);
	if (ret < 0 || (ret && digest_equal(&present, &wanted)))
		return MIN(ret, 0);
	return fetch(node, ctx, &request, &wanted, err);
}

static int let_serve(struct catalog_context *ctx, const char *head, int version, struct error *err)
{
	int64_t id;
	int serving = 0;
	int ret = version_find(ctx->catalog, context_backbone(ctx)->id, head, &serving, &id, err);

	if (ret < 0 || serving == version)
		return MIN(ret, 0);
	return version_let_serve(ctx->catalog, context_backbone(ctx), head, version, err);
}

/*
 * A tuner keeps the others too, for its history; but they may be gone everywhere, so it tries once.
 */
static int follow_head(struct cluster_node *node, struct catalog_context *ctx, const char *name,
		       const json_t *head, bool all, struct error *err)
{
	const json_t *versions = json_object_get(head, "versions");
	int serving = (int)fields_number(head, "serving"), ret = 0;

	if (serving) {
		ret = obtain(node, ctx, name, registry_version(head, serving), err);
		if (!ret)
			ret = let_serve(ctx, name, serving, err);
	}
	for (size_t i = json_array_size(versions), left = VERSIONS_KEPT; all && i-- && left--;)
		if (!json_object_get(json_array_get(versions, i), "tainted"))
			obtain(node, ctx, name, json_array_get(versions, i), &(struct error){ 0 });
	return ret;
}

static int relabel_all(struct cluster_node *node, struct catalog_context *ctx, struct error *err)
{
	struct relabelling relabelling = { .pool = node->host->pool };
	struct head_state *head_states = NULL;
	int64_t generation;
	size_t count = 0;
	int ret = heads_generation(ctx->catalog, &generation, err);

	if (!ret && generation != node->generation)
		ret = head_states_list(ctx->catalog, &head_states, &count, err);
	for (size_t i = 0; i < count; i++)
		ret = relabel(ctx, context_backbone(ctx), head_states[i].head, &relabelling, err) ?:
			ret;
	free(head_states);
	node->relabelled += relabelling.relabelled;
	if (!ret)
		node->generation = generation;
	return ret;
}

/* One head's trouble does not hold up the others. */
int follower_follow_heads(struct cluster_node *node, struct catalog_context *ctx, struct error *err)
{
	json_t *registry, *head;
	const char *name;
	int ret = 0;
	bool all;

	pthread_mutex_lock(&node->following);
	registry = registry_value(&node->registry);
	all = node->role & ROLE_TUNER && registry != node->fetched;
	json_object_foreach(registry_heads(registry, context_backbone(ctx)), name, head)
		ret = follow_head(node, ctx, name, head, all, err) ?: ret;
	ret = taint_follow(ctx, registry, err) ?: ret;
	json_decref(node->fetched);
	node->fetched = registry;
	ret = relabel_all(node, ctx, err) ?: ret;
	pthread_mutex_unlock(&node->following);
	return ret;
}

static int adopt_calibration(struct cluster_node *node, struct catalog_context *ctx,
			     const char *leader, const struct digest *key, struct error *err)
{
	const struct backbone *own = context_backbone(ctx);
	struct model_use_request request = {
		.choice = { .model = own->model, .fit = own->fit, .exact = true },
		.key = key,
	};
	struct memory_pool pool = { 0 };
	struct operation_call call = { .host = node->host, .ctx = ctx, .pool = &pool };
	struct calibration_result result;
	struct reply_reader reader = { .operation = &calibration_operation, .pool = &pool };
	int ret;

	ret = cluster_dial(node->cluster, leader, ROLE_TUNER, &reader.link, err);
	if (ret)
		goto out;
	ret = call_operation(&reader, NULL, &result, err);
	link_close(reader.link);
	if (ret)
		goto out;
	request.choice.calibration = result.packed;
	ret = model_use_operation.run(&call, &request, NULL, err);
out:
	pool_release(&pool);
	return ret ? error_wrap(err, ret, "cannot take up the cluster's int8 calibration yet") : 0;
}

/*
 * A member with the leader's model takes up its int8 calibration, without which its features would
 * be others. It does so once for each backbone that the registry names; @followed is the last.
 */
static int follow_calibration(struct cluster_node *node, struct catalog_context *ctx,
			      struct digest *followed, struct error *err)
{
	json_t *registry = registry_value(&node->registry);
	struct digest key, origin;
	int ret = 0;

	if (!digest_from_hex(&key, fields_text(registry, "backbone")) ||
	    digest_equal(&key, followed))
		goto out;
	if (digest_from_hex(&origin, fields_text(registry, "origin")) &&
	    digest_equal(&origin, &ctx->labeller->model->key) &&
	    !digest_equal(&key, &context_backbone(ctx)->key) &&
	    strcmp(registry_leader(registry), node_name(node)) != 0)
		ret = adopt_calibration(node, ctx, registry_leader(registry), &key, err);
	if (!ret)
		*followed = key;
out:
	json_decref(registry);
	return ret;
}

/* Its failure holds up nothing else, and is logged once. */
static void follow_vocabulary(struct cluster_node *node, struct catalog_context *ctx,
			      struct error *earlier)
{
	struct memory_pool pool = { 0 };
	struct operation_call call = { .host = node->host, .ctx = ctx, .pool = &pool };
	struct error err;
	int ret = shared_vocabulary_follow(node->cluster, &call, &err);

	if (ret != ERROR_NO_KV)
		node_complain(node, ret, &err, earlier);
	pool_release(&pool);
}

/*
 * What the last check had caught up with. Keeping a new registry changes the catalog too.
 */
struct progress {
	int64_t cursor, backbone;
	struct digest cluster_backbone;
};

static int follow_catalog(struct cluster_node *node, struct catalog_context *ctx,
			  struct progress *last, struct error *err)
{
	struct progress now = { .backbone = context_backbone(ctx)->id,
				.cluster_backbone = last->cluster_backbone };
	int ret = photos_cursor(ctx->catalog, &now.cursor, err);

	if (ret || (now.cursor == last->cursor && now.backbone == last->backbone))
		return ret;
	ret = follower_follow_heads(node, ctx, err);
	ret = heartbeat_update_report(node, ctx, err) ?: ret;
	if (!ret)
		*last = now;
	return ret;
}

static int catch_up(struct cluster_node *node, struct progress *last, bool read_kv,
		    struct error *vocabulary_failure, struct error *err)
{
	struct catalog_context *ctx;
	int ret = read_kv ? deferred_apply(node, QUEUE_PHOTOS, false, err) : 0;
	int opened;

	if (read_kv && ret != ERROR_NO_KV)
		ret = deferred_apply(node, QUEUE_MODEL, false, err) ?: ret;
	opened = node->host->open_context(node->host, &ctx, err);
	if (opened)
		return opened;
	if (read_kv && ret != ERROR_NO_KV)
		ret = registry_follow(&node->registry, ctx->catalog, err) ?: ret;
	ret = follow_catalog(node, ctx, last, err) ?: ret;
	if (read_kv && !ret)
		ret = follow_calibration(node, ctx, &last->cluster_backbone, err);
	if (read_kv && ret != ERROR_NO_KV)
		follow_vocabulary(node, ctx, vocabulary_failure);
	node->host->close_context(ctx);
	return ret;
}

/* The key-value store is read on each notification, and once a lease in case that was lost. */
void *follower_run(void *argument)
{
	struct cluster_node *node = argument;
	struct error err, earlier = { "" }, vocabulary_failure = { "" };
	struct progress last = { 0 };
	uint64_t heard = 0;
	double next_read = 0, next_check = 0;

	while (!node_stopped(node)) {
		bool read_kv = clock_seconds() >= next_read;
		int ret = catch_up(node, &last, read_kv, &vocabulary_failure, &err);

		if (clock_seconds() >= next_check) {
			remote_session_drop_stalled(node);
			next_check = clock_seconds() + node_lease(node);
		}
		if (read_kv && !ret)
			next_read = clock_seconds() + node_lease(node);
		if (ret != ERROR_NO_KV) /* the heartbeat thread says so */
			node_complain(node, ret, &err, &earlier);
		if (!node_stopped(node) &&
		    kv_wait(node->cluster->kv, &heard, node_lease(node) / CHECKS_PER_LEASE))
			next_read = 0;
	}
	return NULL;
}
