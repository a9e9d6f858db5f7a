/* SPDX-License-Identifier: MIT */
/* A catalog at a glance. */
#pragma once

#include <jansson.h>

#include "catalog/catalog.h"

/* What "ndpipe status" shows, but for the agent. No transaction may be open. */
int summary_make(json_t **summary, struct catalog *catalog, struct error *err);
