/* SPDX-License-Identifier: MIT */
/*
 * An order is a request for a member that is away. It waits on the board as "order.NAME.ID", sealed for
 * that very key. It is applied at least once, and never again once another change has followed it.
 */
#pragma once

#include <string.h>

#include "cluster/call.h"

/* Of an order's data. As base64 and under its seal, that fits a value of the board. */
#define ORDER_DATA_LIMIT (BOARD_VALUE_LIMIT / 2)

/* An order is kept for later, and every newer change in its queue has to wait behind it. */
#define ERROR_ORDER_WAITS (-EINPROGRESS)

/* After any that are waiting for @name. */
int orders_leave(struct cluster *cluster, const char *name, const struct parcel *request,
		 struct error *err);

/*
 * Add the kinds of those that are waiting for @name, or for anyone if that is NULL, to the object
 * @kinds. They go by key, oldest first. One that is not genuine has the kind "".
 */
int orders_list(struct cluster *cluster, const char *name, json_t *kinds, struct error *err);

/* Whether @key is that of an order for @name. */
bool order_is_for(const char *key, const char *name);

/* Returns 1, or 0 if it has gone. Either way, release @request. */
int order_read(struct parcel *request, struct cluster *cluster, const char *key,
	       struct identity *sender, struct error *err);

/*
 * Changes of model and changes to photos do not depend on each other, so neither waits for the
 * other.
 */
enum order_queue {
	QUEUE_PHOTOS,
	QUEUE_MODEL,
	QUEUE_COUNT
};

static inline enum order_queue order_queue_of(const char *kind)
{
	return strcmp(kind, "use") ? QUEUE_PHOTOS : QUEUE_MODEL;
}

/*
 * Apply and erase this member's orders in @queue, oldest first. One that can never apply is logged
 * and dropped. So is a change of model that fails while a newer one follows it, there or as a call,
 * which @followed says. An order to forget stays, applied, until the store's mirror is saved. An
 * error means that one is kept, with those after it. One thread at a time may be in here for each
 * queue.
 */
int orders_obey(struct cluster_node *node, struct site *site, enum order_queue queue, bool followed,
		struct error *err);

/* Erase those for hosts that have been removed, since they name photos. */
int orders_sweep(struct cluster *cluster, struct error *err);
