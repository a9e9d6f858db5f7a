// SPDX-License-Identifier: MIT
#include "cluster/version_registry.h"

#include <stdlib.h>
#include <string.h>

#include "catalog/properties.h"
#include "exchange/records.h"
#include "rpc/crypto/signed_json.h"

/* Its key in the key-value store, its property in a catalog, and the purpose of its signature. */
#define REGISTRY "ledger"

#define VERSIONS_LISTED 10
#define JOBS_LISTED 16
#define SWAP_TRIES 8

static json_t *new_reference(struct version_registry *registry, json_t *const *field)
{
	json_t *held;

	pthread_mutex_lock(&registry->lock);
	held = json_incref(*field);
	pthread_mutex_unlock(&registry->lock);
	return held;
}

json_t *registry_value(struct version_registry *registry)
{
	return new_reference(registry, &registry->value);
}

json_t *registry_sealed(struct version_registry *registry)
{
	return new_reference(registry, &registry->sealed);
}

int registry_compare(const json_t *a, const json_t *b)
{
	return ORDER(fields_number(a, "epoch"), fields_number(b, "epoch")) ?:
		ORDER(fields_number(a, "serial"), fields_number(b, "serial"));
}

static int store(struct catalog *catalog, const json_t *sealed, struct error *err)
{
	char *text = json_dumps(sealed, JSON_COMPACT);
	int ret = text ? catalog_begin_write(catalog, err) : error_memory(err);

	if (!ret)
		ret = property_store(
			catalog, REGISTRY,
			(struct slice){ .data = (uint8_t *)text, .size = strlen(text) }, err);
	free(text);
	return catalog_end(catalog, ret, err);
}

/* Takes over @value. With no @catalog, it is the catalog's already. */
static int keep_if_newer(struct version_registry *registry, struct catalog *catalog, json_t *value,
			 const json_t *sealed, struct error *err)
{
	bool newer;

	pthread_mutex_lock(&registry->lock);
	newer = registry_compare(value, registry->value) > 0;
	json_decref(newer ? registry->value : value);
	if (newer) {
		json_decref(registry->sealed);
		registry->value = value;
		registry->sealed = json_incref((json_t *)sealed);
	}
	pthread_mutex_unlock(&registry->lock);
	return newer && catalog ? store(catalog, sealed, err) : 0;
}

/*
 * What a tuner signed before it was removed still counts, for its successor and where it was seen
 * then.
 */
static int open_even_if_revoked(struct version_registry *registry, const json_t *sealed,
				json_t **value)
{
	return seal_open(registry->cluster->credentials, REGISTRY, sealed, ROLE_TUNER, value,
			 &(struct identity){ 0 }, &(struct error){ 0 });
}

/* One that was kept for another cluster is ignored. */
int registry_open(struct version_registry *registry, struct cluster *cluster,
		  struct catalog *catalog, struct error *err)
{
	struct bytes note = { 0 };
	int ret = property_load(catalog, REGISTRY, &note, err);
	json_t *sealed = ret > 0 ? json_loadb((char *)note.data, note.size, 0, NULL) : NULL, *value;

	*registry = (struct version_registry){ .cluster = cluster,
					       .changing = PTHREAD_MUTEX_INITIALIZER,
					       .lock = PTHREAD_MUTEX_INITIALIZER };
	if (sealed && !open_even_if_revoked(registry, sealed, &value))
		ret = keep_if_newer(registry, NULL, value, sealed, err);
	json_decref(sealed);
	bytes_release(&note);
	return MIN(ret, 0);
}

int registry_is_kept(struct catalog *catalog, struct error *err)
{
	struct bytes note = { 0 };
	int ret = property_load(catalog, REGISTRY, &note, err);

	bytes_release(&note);
	return ret;
}

void registry_release(struct version_registry *registry)
{
	json_decref(registry->value);
	json_decref(registry->sealed);
}

int registry_adopt(struct version_registry *registry, struct catalog *catalog, const json_t *sealed,
		   struct error *err)
{
	json_t *known = registry_sealed(registry), *value;
	bool same = json_equal(known, sealed);
	int ret;

	json_decref(known);
	if (same)
		return 0;
	ret = cluster_unseal(registry->cluster, REGISTRY, sealed, ROLE_TUNER, &value, NULL, err);
	return ret ? error_wrap(err, ret, "ignoring a ledger") :
		     keep_if_newer(registry, catalog, value, sealed, err);
}

int registry_follow(struct version_registry *registry, struct catalog *catalog, struct error *err)
{
	json_t *sealed;
	int ret = kv_get(registry->cluster->kv, BUCKET_DURABLE, REGISTRY, &sealed, NULL, err);

	if (ret > 0)
		ret = registry_adopt(registry, catalog, sealed, err);
	json_decref(sealed);
	return ret;
}

struct change {
	int64_t epoch; /* 0 to take over, and then the new one */
	registry_edit *edit;
	void *context;
};

static int write_kv(struct version_registry *registry, struct catalog *catalog,
		    const json_t *earlier, uint64_t revision, struct change *change,
		    struct error *err)
{
	const struct credentials *credentials = registry->cluster->credentials;
	int64_t epoch = change->epoch ?: fields_number(earlier, "epoch") + 1;
	json_t *value = earlier ? json_deep_copy(earlier) : json_object(), *sealed = NULL;
	json_t *stamp = json_pack("{sI sI ss}", "epoch", (json_int_t)epoch, "serial",
				  (json_int_t)fields_number(earlier, "serial") + 1, "tuner",
				  credentials->self.name);
	int ret;

	if (!json_object_update_new(value, stamp) &&
	    !(change->edit && change->edit(value, change->context)))
		sealed = seal_make(credentials, REGISTRY, value);
	ret = kv_swap(registry->cluster->kv, BUCKET_DURABLE, REGISTRY, sealed, &revision, err);
	if (!ret) {
		change->epoch = epoch;
		ret = keep_if_newer(registry, catalog, json_incref(value), sealed, err);
	}
	json_decref(sealed);
	json_decref(value);
	return ret;
}

static int try_change(struct version_registry *registry, struct catalog *catalog,
		      struct change *change, struct error *err)
{
	struct cluster *cluster = registry->cluster;
	json_t *stored, *value, *newest, *earlier;
	uint64_t revision;
	int ret = kv_get(cluster->kv, BUCKET_DURABLE, REGISTRY, &stored, &revision, err);

	if (ret > 0 && !open_even_if_revoked(registry, stored, &value))
		ret = keep_if_newer(registry, catalog, value, stored, err);
	ret = MIN(ret, 0);
	newest = registry_sealed(registry);
	earlier = registry_value(registry);
	if (!ret && change->epoch &&
	    (fields_number(earlier, "epoch") != change->epoch ||
	     strcmp(fields_text(earlier, "tuner"), cluster->credentials->self.name) != 0))
		ret = error_set(err, ERROR_DEPOSED, "%s has taken over as the tuner",
				registry_leader(earlier) ?: "another");
	if (!ret && (change->edit || !change->epoch || !json_equal(newest, stored)))
		ret = write_kv(registry, catalog, earlier, revision, change, err);
	json_decref(earlier);
	json_decref(newest);
	json_decref(stored);
	return ret;
}

static int make_change(struct version_registry *registry, struct catalog *catalog,
		       struct change *change, struct error *err)
{
	int ret = -ESTALE;

	pthread_mutex_lock(&registry->changing);
	for (int i = 0; ret == -ESTALE && i < SWAP_TRIES; i++)
		ret = try_change(registry, catalog, change, err);
	pthread_mutex_unlock(&registry->changing);
	return ret;
}

int registry_take_over(struct version_registry *registry, struct catalog *catalog, int64_t *epoch,
		       struct error *err)
{
	struct change change = { 0 };
	int ret = make_change(registry, catalog, &change, err);

	*epoch = change.epoch;
	return ret;
}

int registry_change(struct version_registry *registry, struct catalog *catalog, int64_t epoch,
		    registry_edit *edit, void *context, struct error *err)
{
	return make_change(registry, catalog,
			   &(struct change){ .epoch = epoch, .edit = edit, .context = context },
			   err);
}

const char *registry_leader(const json_t *value)
{
	return json_string_value(json_object_get(value, "tuner"));
}

json_t *registry_heads(const json_t *value, const struct backbone *backbone)
{
	char hex[DIGEST_HEX_SIZE];

	return json_object_get(json_object_get(value, "heads"), digest_to_hex(&backbone->key, hex));
}

json_t *registry_version(const json_t *head, int version)
{
	const json_t *versions = json_object_get(head, "versions");

	for (size_t i = 0; i < json_array_size(versions); i++)
		if (fields_number(json_array_get(versions, i), "version") == version)
			return json_array_get(versions, i);
	return NULL;
}

static bool has_name(const json_t *names, const char *name)
{
	for (size_t i = 0; i < json_array_size(names); i++)
		if (!strcmp(json_string_value(json_array_get(names, i)) ?: "", name))
			return true;
	return false;
}

bool registry_version_learned_from(const json_t *version, const char *store)
{
	const json_t *stores = json_object_get(version, "stores");

	return !stores || has_name(stores, store);
}

bool registry_version_missed(const json_t *version, const char *store)
{
	return has_name(json_object_get(version, "missing"), store);
}

int registry_last_number(const json_t *value, const char *head)
{
	return (int)fields_number(json_object_get(value, "last"), head);
}

/* Jobs are named by their time, so one from before all that are listed is a replay. */
bool registry_has_done(const json_t *value, const char *job)
{
	const json_t *jobs = json_object_get(value, "jobs");
	bool older = json_array_size(jobs) >= JOBS_LISTED;

	for (size_t i = 0; i < json_array_size(jobs); i++) {
		int order = strcmp(job, json_string_value(json_array_get(jobs, i)) ?: "");

		if (!order)
			return true;
		older &= order < 0;
	}
	return older;
}

/* What is under @key, which becomes @empty if there is nothing. This takes over @empty. */
static json_t *get_or_add(json_t *object, const char *key, json_t *empty)
{
	if (json_object_get(object, key))
		json_decref(empty);
	else
		json_object_set_new(object, key, empty);
	return json_object_get(object, key);
}

static json_t *head_entry(json_t *value, const struct backbone *backbone, const char *head)
{
	char hex[DIGEST_HEX_SIZE];

	value = get_or_add(value, "heads", json_object());
	value = get_or_add(value, digest_to_hex(&backbone->key, hex), json_object());
	return get_or_add(value, head, json_object());
}

int registry_set_model(json_t *value, const struct backbone *backbone, const struct digest *origin)
{
	char hex[DIGEST_HEX_SIZE], origin_hex[DIGEST_HEX_SIZE];

	return json_object_update_new(
		value,
		json_pack("{so ss? ss}", "model", records_string(backbone->model), "origin",
			  backbone->int8 ? digest_to_hex(origin, origin_hex) : NULL, "backbone",
			  digest_to_hex(&backbone->key, hex)));
}

int registry_set_last_number(json_t *value, const char *head, int number)
{
	return json_object_set_new(get_or_add(value, "last", json_object()), head,
				   json_integer(number));
}

int registry_add_version(json_t *value, const struct backbone *backbone, const char *head,
			 int version, const struct digest *digest)
{
	json_t *entry = head_entry(value, backbone, head);
	json_t *versions = get_or_add(entry, "versions", json_array());
	int64_t oldest = fields_number(json_array_get(versions, 0), "version");
	char hex[DIGEST_HEX_SIZE];

	if (registry_version(entry, version))
		return 0;
	if (json_array_size(versions) >= VERSIONS_LISTED)
		json_array_remove(versions, oldest == fields_number(entry, "serving"));
	return json_array_append_new(
		versions,
		json_pack("{si ss}", "version", version, "digest", digest_to_hex(digest, hex)));
}

int registry_set_stores(json_t *value, const struct backbone *backbone, const char *head,
			int version, json_t *learned, json_t *missing)
{
	return json_object_update_new(registry_version(head_entry(value, backbone, head), version),
				      json_pack("{sO sO}", "stores", learned, "missing", missing));
}

int registry_set_serving(json_t *value, const struct backbone *backbone, const char *head,
			 int version)
{
	json_t *entry = head_entry(value, backbone, head);

	if (json_object_set_new(registry_version(entry, version), "published", json_true()))
		return -1;
	return json_object_set_new(entry, "serving", json_integer(version));
}

int registry_set_done(json_t *value, const char *job)
{
	json_t *jobs = get_or_add(value, "jobs", json_array());

	if (!job || registry_has_done(value, job))
		return 0;
	if (json_array_size(jobs) >= JOBS_LISTED)
		json_array_remove(jobs, 0);
	return json_array_append_new(jobs, json_string(job));
}
