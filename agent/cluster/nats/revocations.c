// SPDX-License-Identifier: MIT
#include "cluster/nats/revocations.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "rpc/crypto/signed_json.h"

#define KEY "revoked"

struct revocations {
	const struct credentials *credentials;
	struct kv_store *kv;

	pthread_mutex_t lock; /* guards everything below */
	json_t *serials; /* an object, with the name that each had; or NULL */
	json_t *sealed;
	uint64_t seen;
	double due_at;
};

/* Returns how many serials @sealed has, which is none if it is forged. */
static size_t adopt(struct revocations *revocations, const json_t *sealed)
{
	struct identity signer;
	json_t *serials;
	size_t count;

	if (seal_open(revocations->credentials, KEY, sealed, ROLE_ADMIN, &serials, &signer,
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

struct revocations *revocations_create(const struct credentials *credentials, struct kv_store *kv)
{
	const json_t *serials = json_object_get(credentials->settings, "revoked");
	struct revocations *revocations = malloc(sizeof(*revocations));
	json_t *sealed;

	if (!revocations)
		return NULL;
	*revocations = (struct revocations){ .credentials = credentials, .kv = kv };
	pthread_mutex_init(&revocations->lock, NULL);
	if (!serials)
		return revocations;

	/* These are the credentials of the cluster's own folder, which holds the original. */
	sealed = seal_make(credentials, KEY, serials);
	if (adopt(revocations, sealed) != json_object_size(serials)) {
		revocations_free(revocations);
		revocations = NULL;
	}
	json_decref(sealed);
	return revocations;
}

void revocations_free(struct revocations *revocations)
{
	if (!revocations)
		return;
	json_decref(revocations->serials);
	json_decref(revocations->sealed);
	pthread_mutex_destroy(&revocations->lock);
	free(revocations);
}

static int compare_with_kv(struct revocations *revocations, struct error *err)
{
	json_t *theirs, *ours = NULL;
	uint64_t revision;
	size_t count;
	int ret = kv_get(revocations->kv, BUCKET_DURABLE, KEY, &theirs, &revision, err);

	if (ret < 0)
		return ret;
	count = adopt(revocations, theirs);
	json_decref(theirs);
	pthread_mutex_lock(&revocations->lock);
	if (count < json_object_size(revocations->serials) &&
	    revocations->credentials->self.role != ROLE_STORE)
		ours = json_deep_copy(revocations->sealed);
	pthread_mutex_unlock(&revocations->lock);
	if (!ours)
		return 0;
	ret = kv_swap(revocations->kv, BUCKET_DURABLE, KEY, ours, &revision, err);
	json_decref(ours);
	if (!ret)
		kv_notify(revocations->kv);
	return ret;
}

int revocations_refresh(struct revocations *revocations, struct error *err)
{
	double now = clock_seconds();
	uint64_t seen;
	bool due;
	int ret;

	pthread_mutex_lock(&revocations->lock);
	seen = revocations->seen;
	due = kv_wait(revocations->kv, &seen, 0) || now >= revocations->due_at;
	pthread_mutex_unlock(&revocations->lock);
	if (!due)
		return 0;
	ret = compare_with_kv(revocations, err);
	if (ret == -ESTALE)
		ret = compare_with_kv(revocations, err);
	if (ret)
		return ret;
	pthread_mutex_lock(&revocations->lock);
	revocations->seen = seen;
	revocations->due_at = now + revocations->credentials->lease_seconds;
	pthread_mutex_unlock(&revocations->lock);
	return 0;
}

bool revocations_have(struct revocations *revocations, const char *serial)
{
	bool found;

	pthread_mutex_lock(&revocations->lock);
	found = json_object_get(revocations->serials, serial);
	pthread_mutex_unlock(&revocations->lock);
	return found;
}
