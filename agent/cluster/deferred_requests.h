/* SPDX-License-Identifier: MIT */
/*
 * A deferred request is a request for a member that is away. It waits in the key-value store as
 * "order.NAME.ID", sealed for that very key. It is applied at least once, and never again once
 * another change has followed it.
 */
#pragma once

#include <string.h>

#include "cluster/call.h"

/*
 * Of a deferred request's data. As base64 and under its seal, that fits a value of the key-value
 * store.
 */
#define DEFERRED_DATA_LIMIT (KV_VALUE_LIMIT / 2)

/*
 * A deferred request is kept for later, and every newer change in its queue has to wait behind it.
 */
#define ERROR_REQUEST_WAITS (-EINPROGRESS)

/* After any that are waiting for @name. */
int deferred_add(struct cluster *cluster, const char *name, const struct message *request,
		 struct error *err);

/*
 * Add the kinds of those that are waiting for @name, or for anyone if that is NULL, to the object
 * @kinds. They go by key, oldest first. One that is not genuine has the kind "".
 */
int deferred_list(struct cluster *cluster, const char *name, json_t *kinds, struct error *err);

/* Whether @key is that of a deferred request for @name. */
bool deferred_is_for(const char *key, const char *name);

/* Returns 1, or 0 if it has gone. Either way, release @request. */
int deferred_read(struct message *request, struct cluster *cluster, const char *key,
		  struct identity *sender, struct error *err);

/*
 * Changes of model and changes to photos do not depend on each other, so neither waits for the
 * other.
 */
enum deferred_queue {
	QUEUE_PHOTOS,
	QUEUE_MODEL,
	QUEUE_COUNT
};

static inline enum deferred_queue deferred_queue_of(const char *kind)
{
	return strcmp(kind, "use") ? QUEUE_PHOTOS : QUEUE_MODEL;
}

/* Erase those for hosts that have been removed, since they name photos. */
int deferred_sweep(struct cluster *cluster, struct error *err);
