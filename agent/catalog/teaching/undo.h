/* SPDX-License-Identifier: MIT */
/* Taking a batch back. */
#pragma once

#include "catalog/teaching/batches.h"

/*
 * Within @batch, undo the one whose time is @target. *@kept gets the number of its changes that
 * stay, since later ones have overtaken them. A target that is not in the history, or is undone
 * already, changes nothing.
 */
int batch_undo(struct catalog *catalog, const struct label_batch *batch, int64_t target,
	       uint64_t *kept, struct error *err);
