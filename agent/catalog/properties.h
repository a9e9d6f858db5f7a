/* SPDX-License-Identifier: MIT */
/* Small values that a catalog keeps by name: its cluster's state, and its models' commits. */
#pragma once

#include "base/bytes.h"
#include "catalog/catalog.h"

/* Adds the value to @value. Returns 1, or 0 if there is none. */
int property_load(struct catalog *catalog, const char *name, struct bytes *value,
		  struct error *err);

/* Needs a write transaction. */
int property_store(struct catalog *catalog, const char *name, struct slice value,
		   struct error *err);
