// SPDX-License-Identifier: MIT
#include "cluster/deferred_requests.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "cluster/deferred_request_format.h"

/* An ID is a place in the queue and a random number, each as 16 hexadecimal digits. */
#define KEY_SIZE (sizeof(DEFERRED_KEY "..") + NODE_NAME_SIZE + 32)

static int list_keys(struct cluster *cluster, const char *name, struct word_list *keys,
		     struct error *err)
{
	return kv_list(cluster->kv, BUCKET_DURABLE,
		       name ? kv_key(DEFERRED_KEY, name) : DEFERRED_KEY, keys, err);
}

int deferred_list(struct cluster *cluster, const char *name, json_t *kinds, struct error *err)
{
	struct word_list keys;
	int ret = list_keys(cluster, name, &keys, err);

	for (size_t i = 0; !ret && i < keys.count; i++) {
		json_t *stored;

		ret = cluster_get_sealed(cluster, keys.words[i], ROLES_IN_CHARGE, &stored, NULL,
					 err);
		if (ret && ret != ERROR_NO_KV && ret != -ENOMEM) {
			json_t *kind = json_string(deferred_kind(stored));

			ret = json_object_set_new(kinds, keys.words[i], kind) ? error_memory(err) :
										0;
		}
		json_decref(stored);
	}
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
	snprintf(key, KEY_SIZE, DEFERRED_KEY ".%s.%016" PRIx64 "%016" PRIx64, name, place, salt);
	return ret;
}

int deferred_add(struct cluster *cluster, const char *name, const struct operation *operation,
		 const void *request, struct error *err)
{
	const struct identity *self = &cluster->credentials->self;
	json_t *stored;
	char key[KEY_SIZE];
	int ret;

	if (!(self->role & ROLES_IN_CHARGE))
		return error_set(err, -EPERM, "%s is a store, and may give no orders", self->name);
	ret = make_key(key, cluster, name, err);
	if (ret)
		return ret;
	stored = deferred_format(operation, request);
	ret = cluster_put_sealed(cluster, key, stored, err);
	json_decref(stored);
	if (!ret)
		kv_notify(cluster->kv);
	return ret;
}

bool deferred_is_for(const char *key, const char *name)
{
	const char *named = key + strlen(DEFERRED_KEY ".");
	size_t length = strcspn(named, ".");

	return strlen(name) == length && !strncmp(name, named, length);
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
	for (size_t i = 0; !ret && i < keys.count; i++) {
		bool is_wanted = false;

		for (size_t k = 0; k < count; k++)
			is_wanted |= deferred_is_for(keys.words[i], members[k].name);
		if (!is_wanted)
			ret = kv_erase(cluster->kv, BUCKET_DURABLE, keys.words[i], err);
	}
	members_free(members, count);
	word_list_release(&keys);
	return ret;
}
