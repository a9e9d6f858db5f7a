/* SPDX-License-Identifier: MIT */
/*
 * A description of a catalog that is slow to make, kept between requests. One that is quick is always
 * fresh; a slow one is let lag, so that making it takes at most a tenth of the time. Any threads may share one.
 */
#pragma once

#include <jansson.h>
#include <pthread.h>

#include "catalog/catalog.h"

/* Starts zeroed, but for the first two. */
struct cached_query {
	int (*make)(json_t **value, struct catalog *catalog, struct error *err);
	pthread_mutex_t lock; /* guards the rest */
	json_t *value;
	int64_t cursor; /* of the catalog, when it was made */
	double fresh_until;
	bool making;
};

/* A copy for the caller. No transaction may be open. */
int cached_query_get(struct cached_query *cached_query, struct catalog *catalog, json_t **value,
		     struct error *err);
