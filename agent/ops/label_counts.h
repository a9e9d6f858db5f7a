/* SPDX-License-Identifier: MIT */
/* Which labels a catalog's photos have, and how many have each. */
#pragma once

#include <jansson.h>

#include "catalog/catalog.h"

/* A predicted label counts from this score up. */
#define INVENTORY_MIN_SCORE 0.3

/* A list of "head", "name", "photos" and, among those, "taught". No transaction may be open. */
int inventory_make(json_t **labels, struct catalog *catalog, struct error *err);

/* Add the list @labels to @sums, an object that starts empty. Returns zero or -1, as jansson does. */
int inventory_add(json_t *sums, const json_t *labels);

/* Back to a list, which takes over @sums. NULL for want of memory. */
json_t *inventory_list(json_t *sums);
