// SPDX-License-Identifier: MIT
#include "cluster/cluster.h"

#include "cluster/presence.h"
#include "cluster/nats/revocations.h"
#include "rpc/crypto/signed_json.h"

int cluster_open(struct cluster **result, const struct cluster_options *options, struct error *err)
{
	struct cluster *cluster = calloc(1, sizeof(*cluster));
	int ret;

	*result = NULL;
	if (!cluster)
		return error_memory(err);
	ret = credentials_load(&cluster->credentials, options->folder, err);
	if (ret)
		goto fail;
	ret = peers_open(&cluster->peers, options->peers, options->module, err);
	if (ret)
		goto fail;
	ret = kv_open(&cluster->kv, cluster->credentials, options->agent, err);
	if (ret)
		goto fail;
	cluster->revocations = revocations_create(cluster->credentials, cluster->kv);
	if (!cluster->revocations) {
		ret = error_memory(err);
		goto fail;
	}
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
	revocations_free(cluster->revocations);
	kv_close(cluster->kv);
	peers_close(cluster->peers);
	credentials_free(cluster->credentials);
	free(cluster);
}

bool cluster_revoked(struct cluster *cluster, const struct identity *identity)
{
	return revocations_have(cluster->revocations, identity->serial);
}

int cluster_unseal(struct cluster *cluster, const char *purpose, const json_t *sealed,
		   enum role roles, json_t **value, struct identity *signer, struct error *err)
{
	struct identity unwanted;
	int ret;

	signer = signer ?: &unwanted;
	ret = seal_open(cluster->credentials, purpose, sealed, roles, value, signer, err);
	if (ret || !cluster_revoked(cluster, signer))
		return ret;
	json_decref(*value);
	*value = NULL;
	return error_set(err, -EKEYREVOKED, "it is signed by %s, which was removed", signer->name);
}
