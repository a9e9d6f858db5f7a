// SPDX-License-Identifier: MIT
#include "cluster/cluster.h"

#include "cluster/presence.h"
#include "rpc/crypto/signed_json.h"

int cluster_open(struct cluster **result, const struct cluster_options *options, struct error *err)
{
	struct cluster *cluster = malloc(sizeof(*cluster));
	int ret;

	*result = NULL;
	if (!cluster)
		return error_memory(err);
	*cluster = (struct cluster){ .peers.module = options->module,
				     .revocations.lock = PTHREAD_MUTEX_INITIALIZER };
	if (options->peers)
		cluster->peers.texts = *options->peers;
	ret = credentials_load(&cluster->credentials, options->folder, err);
	for (size_t i = 0; !ret && i < cluster->peers.texts.count; i++)
		ret = peer_check(cluster->peers.texts.words[i], err);
	if (ret)
		goto fail;
	ret = kv_open(&cluster->kv, cluster->credentials, options->agent, err);
	if (ret)
		goto fail;
	ret = revocations_load(cluster, err);
	if (ret)
		goto fail;
	ret = presence_open(cluster, !options->agent, err);
	if (ret)
		goto fail;
	*result = cluster;
	return 0;
fail:
	cluster_close(cluster);
	return ret;
}

void cluster_close(struct cluster *cluster)
{
	if (!cluster)
		return;
	presence_close(cluster);
	json_decref(cluster->revocations.serials);
	json_decref(cluster->revocations.sealed);
	kv_close(cluster->kv);
	credentials_free(cluster->credentials);
	free(cluster);
}

int cluster_unseal(struct cluster *cluster, const char *purpose, const json_t *sealed,
		   enum role roles, json_t **value, struct identity *signer, struct error *err)
{
	struct identity unwanted;
	int ret;

	signer = signer ?: &unwanted;
	ret = seal_open(cluster->credentials, purpose, sealed, roles, value, signer, err);
	if (ret || !cluster_revoked(cluster, signer->serial))
		return ret;
	json_decref(*value);
	*value = NULL;
	return error_set(err, -EKEYREVOKED, "it is signed by %s, which was removed", signer->name);
}

int cluster_put_sealed(struct cluster *cluster, const char *key, const json_t *value,
		       struct error *err)
{
	json_t *sealed = seal_make(cluster->credentials, key, value);
	int ret = kv_put(cluster->kv, BUCKET_DURABLE, key, sealed, err);

	json_decref(sealed);
	return ret;
}

int cluster_get_sealed(struct cluster *cluster, const char *key, enum role roles, json_t **value,
		       struct identity *signer, struct error *err)
{
	json_t *sealed;
	int ret = kv_get(cluster->kv, BUCKET_DURABLE, key, &sealed, NULL, err);

	*value = NULL;
	if (ret <= 0)
		return ret;
	ret = cluster_unseal(cluster, key, sealed, roles, value, signer, err);
	json_decref(sealed);
	return ret ?: 1;
}
