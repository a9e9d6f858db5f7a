// SPDX-License-Identifier: MIT
#include "cluster/orders.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "cluster/services.h"
#include "link/base64.h"
#include "link/seal.h"

#define PREFIX "order"

/* An ID is a place in the queue and a random number, each as 16 hexadecimal digits. */
#define KEY_SIZE (sizeof(PREFIX "..") + NODE_NAME_SIZE + 32)

int orders_list(struct cluster *cluster, const char *name, struct word_list *keys,
		struct error *err)
{
	char prefix[KEY_SIZE];

	snprintf(prefix, sizeof(prefix), PREFIX ".%s", name);
	return board_list(cluster->board, SHELF_LASTING, prefix, keys, err);
}

/* The place is the time, or later if need be: senders' clocks differ. */
static int make_key(char key[KEY_SIZE], struct cluster *cluster, const char *name,
		    struct error *err)
{
	uint64_t place = (uint64_t)time(NULL) << 20, salt;
	struct word_list keys = { 0 };
	int ret = orders_list(cluster, name, &keys, err);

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

int orders_leave(struct cluster *cluster, const char *name, const struct parcel *request,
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
		ret = sealed ? board_put(cluster->board, SHELF_LASTING, key, sealed, err) :
			       error_memory(err);
	}
	if (!ret)
		board_ring(cluster->board);
	json_decref(sealed);
	json_decref(order);
	return ret;
}

static bool is_for_any(const char *key, const struct member *members, size_t count)
{
	const char *name = key + strlen(PREFIX ".");
	size_t length = strcspn(name, ".");

	for (size_t i = 0; i < count; i++)
		if (strlen(members[i].name) == length && !strncmp(members[i].name, name, length))
			return true;
	return false;
}

/* The members are listed second, so that one who joins meanwhile loses nothing. */
int orders_sweep(struct cluster *cluster, struct error *err)
{
	struct word_list keys = { 0 };
	struct member *members = NULL;
	size_t count = 0;
	int ret = board_list(cluster->board, SHELF_LASTING, PREFIX, &keys, err);

	if (!ret && keys.count)
		ret = cluster_list(cluster, ROLE_BOTH, &members, &count, err);
	for (size_t i = 0; !ret && i < keys.count; i++)
		if (!is_for_any(keys.words[i], members, count))
			ret = board_erase(cluster->board, SHELF_LASTING, keys.words[i], err);
	members_free(members, count);
	word_list_release(&keys);
	return ret;
}
