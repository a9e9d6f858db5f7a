/* SPDX-License-Identifier: MIT */
/*
 * The key-value store has a mirror of each store's marks of forgotten photos (catalog/forgotten.h),
 * so that a catalog that is restored from an older backup forgets those photos again. Only that
 * store's key decrypts it. NATS does not let a store write there, so a tuner or an admin saves it.
 */
#pragma once

#include "cluster/call.h"

/* A store's side. It starts zeroed, with @lock initialised. Any threads may share one. */
struct mirror {
	_Atomic int64_t serial; /* counts the changes to the catalog's marks */
	_Atomic int64_t saved; /* the serial number that was last read from NATS */
	atomic_bool applied; /* the catalog is known to have forgotten all that it should */
	atomic_bool behind; /* at the last sync, it still lacked some */

	pthread_mutex_t lock; /* held throughout mirror_sync(); guards the rest */
	int64_t cursor; /* of the catalog, when its marks were last looked at */
	bool restored; /* from a backup, and not @applied yet */
};

/*
 * Apply the key-value store's marks if they are newer than @catalog, and bring @mirror up to date.
 */
int mirror_sync(struct mirror *mirror, struct cluster *cluster, struct catalog *catalog,
		struct error *err);

/*
 * After a sync, the deferred requests have been applied too. A restored catalog needs both before
 * it may show photos, since a request to forget may be all that records those photos.
 */
void mirror_finish_restore(struct mirror *mirror, struct cluster *cluster, struct catalog *catalog);

/* The call that mirror_save() makes, and the store's answer to it. */
extern const struct operation mirror_operation;
int mirror_send(struct mirror *mirror, struct cluster *cluster, struct operation_call *call,
		struct error *err);

/* For tuners and admins: fetch the marks of @store, and put them in the key-value store. */
int mirror_save(struct cluster *cluster, const char *store, struct error *err);

/* The serial number that the key-value store has for @store, or 0. */
int mirror_find_serial(struct cluster *cluster, const char *store, int64_t *serial,
		       struct error *err);

int mirror_erase(struct kv_store *kv, const char *store, struct error *err);
