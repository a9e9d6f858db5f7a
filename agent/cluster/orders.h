/* SPDX-License-Identifier: MIT */
/*
 * An order is a request for a member that is away. It waits on the board as "order.NAME.ID", sealed for
 * that very key. It is applied at least once, and never again once another change has followed it.
 */
#pragma once

#include "cluster/call.h"

/* Of an order's data. As base64 and under its seal, that fits a value of the board. */
#define ORDER_DATA_LIMIT (BOARD_VALUE_LIMIT / 2)

/* An order is kept for later, and every newer change has to wait behind it. */
#define ERROR_ORDER_WAITS (-EINPROGRESS)

/* After any that are waiting for @name. */
int orders_leave(struct cluster *cluster, const char *name, const struct parcel *request,
		 struct error *err);

/* The keys of those that are waiting for @name, oldest first. On failure too, release them. */
int orders_list(struct cluster *cluster, const char *name, struct word_list *keys,
		struct error *err);

/*
 * Apply and erase this member's orders, oldest first. One that can never apply is logged and dropped.
 * An error means that one is kept, with those after it. Only one thread may be in here.
 */
int orders_obey(struct cluster_node *node, struct cluster *cluster, struct site *site,
		struct error *err);

/* Erase those for hosts that have been removed, since they name photos. */
int orders_sweep(struct cluster *cluster, struct error *err);
