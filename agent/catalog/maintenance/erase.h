/* SPDX-License-Identifier: MIT */
/* Removing things so that no trace of them stays on disk. For agent/catalog/ alone. */
#pragma once

#include "catalog/catalog.h"

/* Delete contents, with their features, labels and history. Needs a write transaction. */
int erase_contents(struct catalog *catalog, const int64_t *contents, size_t count,
		   struct error *err);

/* Free the space of the features that no row names. No transaction may be open. */
int erase_unused_slots(struct catalog *catalog, struct error *err);

/*
 * Rewrite the catalog's files until they hold only what its rows still name: no free slots, no free
 * pages, no log, no checkpoints. If it is interrupted nothing is lost, and the next one finishes
 * the job.
 */
int erase_traces(struct catalog *catalog, struct error *err);
