// SPDX-License-Identifier: MIT
/* Applying the deferred requests that were left for this member. */
#include "base/log.h"
#include "catalog/properties.h"
#include "cluster/deferred_request_format.h"
#include "cluster/node/internal.h"
#include "ops/model/use.h"

static int drop_record(struct operation_call *call, const void *record, struct error *err)
{
	return 0;
}

static int run_request(struct cluster_node *node, struct catalog_context *ctx, const json_t *stored,
		       struct error *err)
{
	struct memory_pool pool = { 0 };
	struct operation_call call = { .host = node->host,
				       .ctx = ctx,
				       .pool = &pool,
				       .is_remote = true,
				       .emit = drop_record };
	const struct operation *operation;
	void *request, *result;
	int ret;

	ret = deferred_parse(&operation, &request, stored, &pool, err);
	if (ret)
		goto out;
	result = pool_calloc(&pool, 1, operation->result ? operation->result->size : 0);
	ctx->counts = (struct label_counts){ 0 };
	if (!result)
		ret = error_memory(err);
	else if (!(operation->answerers & node->cluster->credentials->self.role))
		ret = error_malformed(err, "it is of no kind that can be ordered here");
	else
		ret = operation->run(&call, request, result, err);
out:
	pool_release(&pool);
	return ret;
}

/* In doubt a request is kept: one to forget must outlast a full disk, or a damaged catalog. */
static bool can_never_apply(int code)
{
	return code == ERROR_MALFORMED || code == -EKEYREJECTED || code == -EKEYREVOKED ||
		code == ERROR_NOTHING_THERE || code == ERROR_UNUSABLE_MODEL;
}

static int note_applied(struct catalog *catalog, const char *note_name, struct error *err)
{
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = property_store(catalog, note_name, (struct slice){ 0 }, err);
	return catalog_end(catalog, ret, err);
}

/*
 * Apply the request at @key, unless the catalog has the note @note_name, which this then writes. A
 * kill before that has it applied again at once, which changes nothing more.
 */
static int apply_once(struct cluster_node *node, struct catalog_context *ctx, const char *key,
		      const char *note_name, struct error *err)
{
	struct bytes note = { 0 };
	struct identity sender;
	json_t *stored;
	bool genuine;
	int ret = property_load(ctx->catalog, note_name, &note, err);

	bytes_release(&note);
	if (ret)
		return MIN(ret, 0);
	ret = cluster_get_sealed(node->cluster, key, ROLES_IN_CHARGE, &stored, &sender, err);
	genuine = ret > 0;
	if (genuine)
		ret = run_request(node, ctx, stored, err);
	if (genuine && !ret)
		log_note("applied the order '%s' that %s left", deferred_kind(stored), sender.name);
	json_decref(stored);

	if (can_never_apply(ret))
		log_warning("dropped %s: %s", key, err->message);
	else if (ret == ERROR_NO_KV)
		return ret;
	else if (ret)
		return error_wrap(err, ERROR_REQUEST_WAITS, "cannot apply an earlier order yet");
	return genuine ? note_applied(ctx->catalog, note_name, err) : 0;
}

/*
 * Forgetting does not wait behind the request at @waiting. It is done again in its turn, since the
 * requests before it may bring the photos back.
 */
static void forget_early(struct cluster_node *node, struct catalog_context *ctx, json_t *kinds,
			 const char *waiting)
{
	const char *key;
	json_t *kind;

	json_object_foreach(kinds, key, kind) {
		char note_name[256];

		if (strcmp(key, waiting) <= 0 || strcmp(json_string_value(kind), "forget") != 0)
			continue;
		snprintf(note_name, sizeof(note_name), "early %s", key);
		apply_once(node, ctx, key, note_name, &(struct error){ 0 });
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
 * Until NATS has the marks that a request to forget has made, only the request outlasts a restore.
 */
static int erase_applied(struct cluster_node *node, struct catalog *catalog, const char *key,
			 const char *kind, struct error *err)
{
	if (!strcmp(kind, "forget")) {
		int ret = mirror_sync(&node->mirror, node->cluster, catalog, err);

		if (ret || node->mirror.saved != node->mirror.serial)
			return ret;
	}
	return kv_erase(node->cluster->kv, BUCKET_DURABLE, key, err);
}

static int apply_queue(struct cluster_node *node, struct catalog_context *ctx,
		       enum deferred_queue queue, bool followed, struct error *err)
{
	json_t *kinds = json_object(), *kind;
	const char *key;
	int ret;

	ret = deferred_list(node->cluster, node_name(node), kinds, err);
	if (ret)
		goto out;
	json_object_foreach(kinds, key, kind) {
		if (deferred_queue_of(json_string_value(kind)) != queue)
			continue;
		ret = apply_once(node, ctx, key, key, err);
		if (ret && queue == QUEUE_MODEL && (followed || has_newer_model(kinds, key))) {
			log_warning("dropped %s for a newer choice of model: %s", key,
				    err->message);
			ret = note_applied(ctx->catalog, key, err);
		}
		if (ret && queue == QUEUE_PHOTOS)
			forget_early(node, ctx, kinds, key);
		if (!ret)
			ret = erase_applied(node, ctx->catalog, key, json_string_value(kind), err);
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
