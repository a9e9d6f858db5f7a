/* SPDX-License-Identifier: MIT */
/*
 * One program's place in a cluster: who the members are, and how to reach them. Any threads may
 * share one.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/json_fields.h"
#include "cluster/nats/keys.h"
#include "cluster/nats/kv_store.h"
#include "cluster/peer_addresses.h"
#include "rpc/link/link.h"

/* The name in the certificate of the cluster's own folder. */
#define AUTHORITY_NAME "authority"

/*
 * The serial numbers of the certificates that were removed. Only the holder of the cluster's own
 * folder signs the list, and it only grows, so the longest is the newest.
 */
struct revocations {
	pthread_mutex_t lock; /* guards the rest */
	json_t *serials; /* an object, with the name that each had; or NULL */
	json_t *sealed;
	uint64_t seen;
	double due_at;
};

struct cluster {
	struct credentials *credentials;
	struct kv_store *kv;
	struct peers peers;
	struct revocations revocations;
	struct presence *presence;
	const atomic_bool *stop; /* ends the wait for a job; or NULL */

	/* In an agent: its catalog is not suspected of having photos that were forgotten. */
	atomic_bool may_show_photos;
};

struct cluster_options {
	const char *folder;
	bool agent; /* it announces itself, and starts while NATS is down; else a command */
	bool module; /* follow the peers that ndpipe.ko holds, if it is loaded */
	const struct word_list *peers; /* or NULL; borrowed, as in struct peers */
};

int cluster_open(struct cluster **cluster, const struct cluster_options *options,
		 struct error *err);

/* An agent that has announced itself is absent from then on. @cluster may be NULL. */
void cluster_close(struct cluster *cluster);

/*
 * An agent calls this several times in each lease's time. It says that it runs as @role and listens
 * at @endpoint, where a wildcard stands for the address that it reaches NATS from.
 */
int cluster_announce(struct cluster *cluster, enum role role, const struct endpoint *endpoint,
		     const json_t *report, struct error *err);

/* An agent that has ever announced itself, and has not been removed. */
struct member {
	char name[NODE_NAME_SIZE];
	enum role role;
	bool present;

	/* These are set only while it is present. */
	struct endpoint endpoint;
	json_t *report;
};

/* List the members with any of @roles, in order of name. On failure too, call members_free(). */
int cluster_list(struct cluster *cluster, enum role roles, struct member **members, size_t *count,
		 struct error *err);
void members_free(struct member *members, size_t count);

/*
 * Reach a present member, by the address and transport that were set for it here or else by those
 * that it announced. It must have a certificate for @role. -EHOSTDOWN means that it is away.
 */
int cluster_dial(struct cluster *cluster, const char *name, enum role role, struct link **link,
		 struct error *err);

/*
 * Whether a caller is a member now: it is in the key-value store under that very certificate, which
 * has not been revoked. Fails with -EKEYREVOKED if not, or with ERROR_NO_KV if there is no telling.
 */
int cluster_admit(struct cluster *cluster, const struct identity *caller, struct error *err);

/* Start from the original list of revocations, if the credentials are the cluster's own folder. */
int revocations_load(struct cluster *cluster, struct error *err);

/*
 * Read the list from NATS, if a notification has come or a lease has passed since the last time. A
 * tuner or an admin that knows a longer list writes that back.
 */
int revocations_refresh(struct cluster *cluster, struct error *err);

/* This uses the list that was last read, so it is quick and works without NATS. */
bool cluster_revoked(struct cluster *cluster, const char *serial);

/* As seal_open(), but a revoked signer is -EKEYREVOKED. @signer may be NULL. */
int cluster_unseal(struct cluster *cluster, const char *purpose, const json_t *sealed,
		   enum role roles, json_t **value, struct identity *signer, struct error *err);

/* A durable value that is signed for its key, so that it cannot be passed off under another. */
int cluster_put_sealed(struct cluster *cluster, const char *key, const json_t *value,
		       struct error *err);

/* Returns 1 and the value, which the caller releases, or 0. It fails as cluster_unseal() does. */
int cluster_get_sealed(struct cluster *cluster, const char *key, enum role roles, json_t **value,
		       struct identity *signer, struct error *err);
