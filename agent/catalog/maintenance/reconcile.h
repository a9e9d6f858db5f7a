/* SPDX-License-Identifier: MIT */
/* Making salvaged rows agree with each other. For agent/catalog/ alone. */
#pragma once

#include "catalog/maintenance/maintenance.h"

/*
 * After salvage_rows(), within a write transaction and with foreign keys off. Rows are restored
 * from indexes where that is possible; what depends on a lost row is dropped, and @visitor told.
 */
int reconcile_rows(struct catalog *catalog, const struct repair_visitor *visitor,
		   struct error *err);
