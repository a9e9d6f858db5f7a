// SPDX-License-Identifier: MIT
/* Following the list of certificates that were removed. */
#include <string.h>

#include "base/clock.h"
#include "cluster/cluster.h"
#include "rpc/crypto/signed_json.h"

#define KEY "revoked"

/* Returns how many serials @sealed has, which is none if it is forged. */
static size_t adopt(struct cluster *cluster, const json_t *sealed)
{
	struct revocations *revocations = &cluster->revocations;
	struct identity signer;
	json_t *serials;
	size_t count;

	if (seal_open(cluster->credentials, KEY, sealed, ROLE_ADMIN, &serials, &signer,
		      &(struct error){ 0 }))
		return 0;
	count = strcmp(signer.name, AUTHORITY_NAME) ? 0 : json_object_size(serials);
	pthread_mutex_lock(&revocations->lock);
	if (count > json_object_size(revocations->serials)) {
		json_decref(revocations->serials);
		json_decref(revocations->sealed);
		revocations->serials = serials;
		revocations->sealed = json_deep_copy(sealed);
		serials = NULL;
	}
	pthread_mutex_unlock(&revocations->lock);
	json_decref(serials);
	return count;
}

int revocations_load(struct cluster *cluster, struct error *err)
{
	const json_t *serials = json_object_get(cluster->credentials->settings, "revoked");
	json_t *sealed;
	size_t count;

	if (!serials)
		return 0;
	sealed = seal_make(cluster->credentials, KEY, serials);
	count = adopt(cluster, sealed);
	json_decref(sealed);
	return count == json_object_size(serials) ? 0 : error_memory(err);
}

static int compare_with_kv(struct cluster *cluster, struct error *err)
{
	struct revocations *revocations = &cluster->revocations;
	json_t *theirs, *ours = NULL;
	uint64_t revision;
	size_t count;
	int ret = kv_get(cluster->kv, BUCKET_DURABLE, KEY, &theirs, &revision, err);

	if (ret < 0)
		return ret;
	count = adopt(cluster, theirs);
	json_decref(theirs);
	pthread_mutex_lock(&revocations->lock);
	if (count < json_object_size(revocations->serials) &&
	    cluster->credentials->self.role != ROLE_STORE)
		ours = json_deep_copy(revocations->sealed);
	pthread_mutex_unlock(&revocations->lock);
	if (!ours)
		return 0;
	ret = kv_swap(cluster->kv, BUCKET_DURABLE, KEY, ours, &revision, err);
	json_decref(ours);
	if (!ret)
		kv_notify(cluster->kv);
	return ret;
}

int revocations_refresh(struct cluster *cluster, struct error *err)
{
	struct revocations *revocations = &cluster->revocations;
	double now = clock_seconds();
	uint64_t seen;
	bool due;
	int ret;

	pthread_mutex_lock(&revocations->lock);
	seen = revocations->seen;
	due = kv_wait(cluster->kv, &seen, 0) || now >= revocations->due_at;
	pthread_mutex_unlock(&revocations->lock);
	if (!due)
		return 0;
	ret = compare_with_kv(cluster, err);
	if (ret == -ESTALE)
		ret = compare_with_kv(cluster, err);
	if (ret)
		return ret;
	pthread_mutex_lock(&revocations->lock);
	revocations->seen = seen;
	revocations->due_at = now + cluster->credentials->lease_seconds;
	pthread_mutex_unlock(&revocations->lock);
	return 0;
}

bool cluster_revoked(struct cluster *cluster, const char *serial)
{
	bool found;

	pthread_mutex_lock(&cluster->revocations.lock);
	found = json_object_get(cluster->revocations.serials, serial);
	pthread_mutex_unlock(&cluster->revocations.lock);
	return found;
}
