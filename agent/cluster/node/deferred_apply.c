// SPDX-License-Identifier: MIT
/* The member's side of deferred requests. */
#include "base/log.h"
#include "catalog/properties.h"
#include "cluster/node/internal.h"
#include "ops/locate_photos.h"

static int apply(struct call *call, struct error *err)
{
	const struct service_entry *entry = store_services;
	int ret;

	while (entry->kind && strcmp(entry->kind, message_kind(call->request)) != 0)
		entry++;
	if (!entry->changes || !(entry->answerers & call->cluster->credentials->self.role))
		return error_malformed(err, "it is of no kind that can be ordered here");
	call->result = (struct message){ json_object() };
	ret = call->result.fields ? entry->serve(call, err) : error_memory(err);
	message_release(&call->result);
	return ret;
}

/*
 * In doubt a deferred request is kept: one to forget must outlast a full disk, or a damaged
 * catalog.
 */
static bool is_hopeless(int code)
{
	return code == ERROR_MALFORMED || code == -EKEYREJECTED || code == -EKEYREVOKED ||
		code == ERROR_NOTHING_THERE || code == ERROR_UNUSABLE_MODEL;
}

static int remember(struct catalog *catalog, const char *key, struct error *err)
{
	int ret = catalog_begin_write(catalog, err) ?:
		property_store(catalog, key, (struct slice){ 0 }, err);

	return catalog_end(catalog, ret, err);
}

/*
 * It is remembered under @note_name. A kill before that has it applied again at once, which changes
 * nothing more.
 */
static int obey(struct call call, const char *key, const char *note_name, struct error *err)
{
	struct message request = { 0 };
	struct bytes note = { 0 };
	struct identity sender;
	bool genuine;
	int ret = property_load(call.ctx->catalog, note_name, &note, err);

	bytes_release(&note);
	if (ret)
		return MIN(ret, 0);
	ret = deferred_read(&request, call.cluster, key, &sender, err);
	genuine = ret > 0;
	call.request = &request;
	if (genuine)
		ret = apply(&call, err);
	if (genuine && !ret)
		log_note("applied the order '%s' that %s left", message_kind(&request),
			 sender.name);
	message_release(&request);
	if (is_hopeless(ret))
		log_warning("dropped %s: %s", key, err->message);
	else if (ret == ERROR_NO_KV)
		return ret;
	else if (ret)
		return error_wrap(err, ERROR_REQUEST_WAITS, "cannot apply an earlier order yet");
	return genuine ? remember(call.ctx->catalog, note_name, err) : 0;
}

/*
 * Forgetting does not wait behind other deferred requests. It is done again in its turn, since
 * those may bring the photos back.
 */
static void forget_early(struct call call, json_t *kinds, const char *waiting)
{
	const char *key;
	json_t *kind;

	json_object_foreach(kinds, key, kind) {
		char note_name[256];

		if (strcmp(key, waiting) <= 0 || strcmp(json_string_value(kind), "forget") != 0)
			continue;
		snprintf(note_name, sizeof(note_name), "early %s", key);
		obey(call, key, note_name, &(struct error){ 0 });
	}
}

static bool has_newer_model(json_t *kinds, const char *failed)
{
	const char *key;
	json_t *kind;

	json_object_foreach(kinds, key, kind)
		if (strcmp(key, failed) > 0 &&
		    deferred_queue_of(json_string_value(kind)) == QUEUE_MODEL)
			return true;
	return false;
}

/*
 * Until the key-value store has the marks that a deferred request to forget has made, only that
 * order outlasts a restore.
 */
static int erase_deferred(struct call call, const char *key, const char *kind, struct error *err)
{
	struct mirror *mirror = &call.node->mirror;

	if (!strcmp(kind, "forget")) {
		int ret = mirror_sync(mirror, call.cluster, call.ctx->catalog, err);

		if (ret || mirror->saved != mirror->serial)
			return ret;
	}
	return kv_erase(call.cluster->kv, BUCKET_DURABLE, key, err);
}

static int apply_queue(struct cluster_node *node, struct catalog_context *ctx,
		       enum deferred_queue queue, bool followed, struct error *err)
{
	struct cluster *cluster = node_cluster(node);
	struct call call = {
		.host = node_host(node), .node = node, .cluster = cluster, .ctx = ctx
	};
	json_t *kinds = json_object(), *kind;
	const char *key;
	int ret = deferred_list(cluster, cluster->credentials->self.name, kinds, err);

	if (ret)
		goto out;
	json_object_foreach(kinds, key, kind) {
		if (deferred_queue_of(json_string_value(kind)) != queue)
			continue;
		ret = obey(call, key, key, err);
		if (ret && queue == QUEUE_MODEL && (followed || has_newer_model(kinds, key))) {
			log_warning("dropped %s for a newer choice of model: %s", key,
				    err->message);
			ret = remember(ctx->catalog, key, err);
		}
		if (ret && queue == QUEUE_PHOTOS)
			forget_early(call, kinds, key);
		if (!ret)
			ret = erase_deferred(call, key, json_string_value(kind), err);
		if (ret)
			break;
	}
out:
	json_decref(kinds);
	return ret;
}

/* A restored catalog forgets first, since a later request to teach may bring a photo back. */
static int catch_up(struct cluster_node *node, struct catalog_context *ctx,
		    enum deferred_queue queue, bool followed, struct error *err)
{
	bool is_store = node->allowed & ROLE_STORE;
	int ret;

	if (!is_store)
		node->cluster->may_show_photos = true;
	if (!is_store || queue != QUEUE_PHOTOS)
		return apply_queue(node, ctx, queue, followed, err);
	ret = mirror_sync(&node->mirror, node->cluster, ctx->catalog, err);
	if (ret)
		return node->mirror.behind ? ERROR_REQUEST_WAITS : ret;
	ret = apply_queue(node, ctx, queue, followed, err);
	if (!ret || ret == ERROR_REQUEST_WAITS)
		mirror_finish_restore(&node->mirror, node->cluster, ctx->catalog);
	return ret;
}

int deferred_apply(struct cluster_node *node, enum deferred_queue queue, bool followed,
		   struct error *err)
{
	struct catalog_context *ctx;
	int ret;

	pthread_mutex_lock(&node->applying[queue]);
	ret = node->host->open_context(node->host, &ctx, err);
	if (!ret) {
		ret = catch_up(node, ctx, queue, followed, err);
		node->host->close_context(ctx);
	}
	pthread_mutex_lock(&node->lock);
	node->obstacles[queue] = ret && ret != ERROR_NO_KV ? *err : (struct error){ 0 };
	pthread_mutex_unlock(&node->lock);
	pthread_mutex_unlock(&node->applying[queue]);
	return ret;
}
