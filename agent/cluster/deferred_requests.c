// SPDX-License-Identifier: MIT
#include "cluster/deferred_requests.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "base/encoding/base64.h"
#include "cluster/services/services.h"
#include "rpc/crypto/signed_json.h"

#define PREFIX "order"

/* An ID is a place in the queue and a random number, each as 16 hexadecimal digits. */
#define KEY_SIZE (sizeof(PREFIX "..") + NODE_NAME_SIZE + 32)

static int list_keys(struct cluster *cluster, const char *name, struct word_list *keys,
		     struct error *err)
{
	char prefix[KEY_SIZE] = PREFIX;

	if (name)
		snprintf(prefix, sizeof(prefix), PREFIX ".%s", name);
	return kv_list(cluster->kv, BUCKET_DURABLE, prefix, keys, err);
}

int deferred_read(struct message *request, struct cluster *cluster, const char *key,
		  struct identity *sender, struct error *err)
{
	json_t *sealed = NULL, *order = NULL;
	const char *data;
	int ret = kv_get(cluster->kv, BUCKET_DURABLE, key, &sealed, NULL, err);

	if (ret <= 0)
		return ret;
	ret = cluster_unseal(cluster, key, sealed, ROLES_IN_CHARGE, &order, sender, err) ?:
		fields_unpack(order, err, "{ss sO}", "data", &data, "fields", &request->fields);
	if (!ret && !base64_decode(&request->data, data))
		ret = request->data.failed ? error_memory(err) :
					     error_malformed(err, "its data are not base64");
	json_decref(order);
	json_decref(sealed);
	return ret ?: 1;
}

static int add_kind(json_t *kinds, struct cluster *cluster, const char *key, struct error *err)
{
	struct message request = { 0 };
	struct identity sender;
	int ret = deferred_read(&request, cluster, key, &sender, err);

	if (ret && ret != ERROR_NO_KV && ret != -ENOMEM) {
		json_t *kind = json_string(ret > 0 ? message_kind(&request) : "");

		ret = json_object_set_new(kinds, key, kind) ? error_memory(err) : 0;
	}
	message_release(&request);
	return ret;
}

int deferred_list(struct cluster *cluster, const char *name, json_t *kinds, struct error *err)
{
	struct word_list keys = { 0 };
	int ret = list_keys(cluster, name, &keys, err);

	for (size_t i = 0; !ret && i < keys.count; i++)
		ret = add_kind(kinds, cluster, keys.words[i], err);
	word_list_release(&keys);
	return ret;
}

/* The place is the time, or later if need be: senders' clocks differ. */
static int make_key(char key[KEY_SIZE], struct cluster *cluster, const char *name,
		    struct error *err)
{
	uint64_t place = (uint64_t)time(NULL) << 20, salt;
	struct word_list keys = { 0 };
	int ret = list_keys(cluster, name, &keys, err);

	for (size_t i = 0; !ret && i < keys.count; i++) {
		char digits[17];
		uint64_t taken;

		snprintf(digits, sizeof(digits), "%s", strrchr(keys.words[i], '.') + 1);
		taken = strtoull(digits, NULL, 16);
		if (taken < INT64_MAX)
			place = MAX(place, taken + 1);
	}
	word_list_release(&keys);
	if (getrandom(&salt, sizeof(salt), 0) != sizeof(salt))
		return error_errno(err, "cannot draw a random number");
	snprintf(key, KEY_SIZE, PREFIX ".%s.%016" PRIx64 "%016" PRIx64, name, place, salt);
	return ret;
}

int deferred_add(struct cluster *cluster, const char *name, const struct message *request,
		 struct error *err)
{
	const struct identity *self = &cluster->credentials->self;
	json_t *sealed = NULL,
	       *order = json_pack("{sO so}", "fields", request->fields, "data",
				  base64_encode(request->data.data, request->data.size));
	char key[KEY_SIZE];
	int ret = order && !request->data.failed ? make_key(key, cluster, name, err) :
						   error_memory(err);

	if (!ret && !(self->role & ROLES_IN_CHARGE))
		ret = error_set(err, -EPERM, "%s is a store, and may give no orders", self->name);
	if (!ret) {
		sealed = seal_make(cluster->credentials, key, order);
		ret = sealed ? kv_put(cluster->kv, BUCKET_DURABLE, key, sealed, err) :
			       error_memory(err);
	}
	if (!ret)
		kv_notify(cluster->kv);
	json_decref(sealed);
	json_decref(order);
	return ret;
}

bool deferred_is_for(const char *key, const char *name)
{
	const char *named = key + strlen(PREFIX ".");
	size_t length = strcspn(named, ".");

	return strlen(name) == length && !strncmp(name, named, length);
}

static bool is_for_any(const char *key, const struct member *members, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (deferred_is_for(key, members[i].name))
			return true;
	return false;
}

/* The members are listed second, so that one who joins meanwhile loses nothing. */
int deferred_sweep(struct cluster *cluster, struct error *err)
{
	struct word_list keys = { 0 };
	struct member *members = NULL;
	size_t count = 0;
	int ret = list_keys(cluster, NULL, &keys, err);

	if (!ret && keys.count)
		ret = cluster_list(cluster, ROLE_BOTH, &members, &count, err);
	for (size_t i = 0; !ret && i < keys.count; i++)
		if (!is_for_any(keys.words[i], members, count))
			ret = kv_erase(cluster->kv, BUCKET_DURABLE, keys.words[i], err);
	members_free(members, count);
	word_list_release(&keys);
	return ret;
}
