/* SPDX-License-Identifier: MIT */
/*
 * A deferred request, which the manual calls an order, is a request for a member that is away. It
 * waits in NATS as "order.NAME.ID", signed for that very key. It is applied at least once, and
 * never again once another change has followed it. cluster/deferred_request_format.h gives its
 * form.
 */
#pragma once

#include "cluster/cluster.h"
#include "ops/operation.h"

/* Of a request's data. As base64 and with its signature, that fits a value in NATS. */
#define DEFERRED_DATA_LIMIT (KV_VALUE_LIMIT / 2)

/* A deferred request is kept for later, and every newer change in its queue has to wait too. */
#define ERROR_REQUEST_WAITS (-EINPROGRESS)

/* Leave a request for @name, after any that are waiting for it. */
int deferred_add(struct cluster *cluster, const char *name, const struct operation *operation,
		 const void *request, struct error *err);

/*
 * Add the kinds of those that are waiting for @name, or for anyone if that is NULL, to the object
 * @kinds. They go by key, oldest first. One that is not genuine has the kind "".
 */
int deferred_list(struct cluster *cluster, const char *name, json_t *kinds, struct error *err);

/* Whether @key is that of a deferred request for @name. */
bool deferred_is_for(const char *key, const char *name);

/* Changes of model and changes to photos are independent, so neither waits for the other. */
enum deferred_queue {
	QUEUE_PHOTOS,
	QUEUE_MODEL,
	QUEUE_COUNT
};

/* For a stored kind, or an operation's name. */
static inline enum deferred_queue deferred_queue_of(const char *kind)
{
	return strcmp(kind, "use") ? QUEUE_PHOTOS : QUEUE_MODEL;
}

/* Erase those for hosts that have been removed, since they name photos. */
int deferred_sweep(struct cluster *cluster, struct error *err);
